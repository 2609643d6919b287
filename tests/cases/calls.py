"""A call of an op as data, so that one case serves the references, the kernels and TensorFlow.

An *implementation* is any object with two methods, both from NumPy to NumPy:

    forward(call)              the op's result: an array, or a tuple of them
    gradients(call, upstream)  a dict of gradients by argument name
"""

import contextlib
import functools
import pickle

import numpy as np

from tests import references
from tests.cases.vectors import assert_close

_EPSILONS = {np.dtype(np.float16): 2**-10}
with contextlib.suppress(ImportError):  # It comes with TensorFlow, which a GPU machine may lack.
    import ml_dtypes

    _EPSILONS[np.dtype(ml_dtypes.bfloat16)] = 2**-7
HALF_TYPES = list(_EPSILONS)

# A call holds the maps of a pyramid apart, so that each of its tensors is one array.
LEVELS = tuple(f"level{index}" for index in range(8))

# The arguments that are typed like the features. All other real numbers are coordinates.
ACTIVATIONS = (
    *("features", *LEVELS, "offsets", "mask", "kernel", "values", "locations", "weights"),
    *("logits", "scores", "costs"),
)


def with_pyramid(arguments):
    """The arguments as the function takes them: any levels make up the list `features`."""
    levels = [arguments[name] for name in LEVELS if name in arguments]
    others = {name: value for name, value in arguments.items() if name not in LEVELS}
    return others | {"features": levels} if levels else others


class Call:
    """The name of a public function, and its arguments."""

    def __init__(self, op, **arguments):
        self.op, self.arguments = op, arguments

    def __getitem__(self, name):
        return self.arguments[name]

    def __repr__(self):
        def brief(value):
            large = isinstance(value, np.ndarray) and value.size > 40
            return f"<{value.dtype}{list(value.shape)}>" if large else repr(value)

        listed = ", ".join(f"{name}={brief(value)}" for name, value in self.arguments.items())
        return f"{self.op}({listed})"

    @property
    def tensors(self):
        return {k: v for k, v in self.arguments.items() if isinstance(v, np.ndarray)}

    @property
    def activations(self):
        return {name: array for name, array in self.tensors.items() if name in ACTIVATIONS}

    @property
    def maps(self):
        """The tensors that a ROI op pools from. Its others have a row for each ROI."""
        return {k: array for k, array in self.tensors.items() if k in ("features", *LEVELS)}

    def replace(self, **arguments):
        return Call(self.op, **{**self.arguments, **arguments})

    def astype(self, dtype):
        return self.replace(**{k: array.astype(dtype) for k, array in self.activations.items()})

    def with_entry(self, name, index, value):
        """The same call with `value` written to `index` of one argument."""
        changed = self[name].copy()
        changed[index] = value
        return self.replace(**{name: changed})


class Reference:
    """The NumPy references as an implementation."""

    def forward(self, call):
        return getattr(references, call.op)(**with_pyramid(call.arguments))

    def gradients(self, call, upstream):
        return getattr(references, f"{call.op}_grad")(upstream, **with_pyramid(call.arguments))


def has_gradients(call):
    return hasattr(references, f"{call.op}_grad")


def upstream_for(output, dtype=None):
    """A seeded gradient for `output`, by default of its type."""
    return np.random.default_rng(0).normal(size=output.shape).astype(dtype or output.dtype)


def named(result):
    """An array, a tuple of arrays or a dict of them, as a dict."""
    if isinstance(result, dict):
        return result
    if isinstance(result, tuple):
        kept = ("indices", "scores", "counts") if len(result) == 3 else ("indices", "counts")
        return dict(zip(getattr(result, "_fields", kept), result, strict=True))
    return {"output": result}


def evaluate(implementation, call):
    """All of a call's outputs and, for a seeded upstream gradient, its gradients, by name."""
    result = implementation.forward(call)
    if not has_gradients(call):
        return named(result)
    dtype = next(iter(call.activations.values())).dtype
    gradients = implementation.gradients(call, upstream_for(result, dtype))
    return named(result) | {f"{name} gradient": array for name, array in gradients.items()}


def assert_results_close(got, want, tol):
    """Compares every array that `want` has; integers exactly."""
    got = named(got)
    for name, array in named(want).items():
        exact = np.issubdtype(np.asarray(array).dtype, np.integer)
        assert_close(got[name], array, 0 if exact else tol, name)


def assert_same_bits(got, want):
    got, want = named(got), named(want)
    assert got.keys() == want.keys()
    for name in want:
        assert_close(got[name], want[name], 0, name)
        assert got[name].tobytes() == want[name].tobytes(), name


def tolerance(call):
    """How far a result may be from the reference's."""
    for array in call.activations.values():
        if array.dtype in HALF_TYPES and (has_gradients(call) or call.op == "dense_crf"):
            # A result is rounded once, or twice where it passes between two kernels.
            return 2 * _EPSILONS[array.dtype]
    if call.op.startswith("rotated"):
        return 1e-4
    return {"dense_crf": 1e-4, "roi_pool": 2e-5, "target_assign": 0}.get(call.op, 1e-5)


@functools.lru_cache(maxsize=8)
def _reference_results(pickled_call):
    """The references are slow, and one backend or mode after another makes the same call."""
    return evaluate(Reference(), pickle.loads(pickled_call))


def assert_matches_reference(implementation, call):
    assert_results_close(
        evaluate(implementation, call), _reference_results(pickle.dumps(call)), tolerance(call)
    )
