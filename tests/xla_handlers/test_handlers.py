"""XLA's handlers under JAX, which can run them on a GPU where there is no TensorFlow.

They run on each platform that JAX_PLATFORMS names, and by default on the CPU.
"""

import os

import numpy as np
import pytest

jax = pytest.importorskip("jax")

import detops_kernels  # noqa: E402
from tests.cases import bad_calls, samples  # noqa: E402
from tests.cases.calls import (  # noqa: E402
    HALF_TYPES,
    assert_matches_reference,
    assert_results_close,
    assert_same_bits,
    evaluate,
    named,
)
from tests.cases.samples import each  # noqa: E402
from tests.kernels.driver import CPU_BACKENDS, Kernels  # noqa: E402
from tests.kernels.raw_calls import good_calls  # noqa: E402

ATTRIBUTE_TYPES = {int: np.int64, float: np.float32, bool: bool, str: str}


class Handlers(Kernels):
    """Makes the custom calls that tf_ops/xla_lowering.cc does."""

    def __init__(self, platform, **replaced_attributes):
        self.platform, self.replaced_attributes = platform, replaced_attributes

    def run(self, op, **arguments):
        definition = detops_kernels.OPS[op]
        inputs = [arguments[name] for name in definition.inputs]
        values = {name: arguments.get(name, x) for name, x in definition.attrs.items()}
        described = [(0, x.dtype.name, x.shape) for x in inputs]
        results = [
            jax.ShapeDtypeStruct(shape, dtype)
            for dtype, shape in definition.infer(list(values.values()), described)
        ]
        attributes = {
            name: ATTRIBUTE_TYPES[type(default)](values[name])
            for name, default in definition.attrs.items()
        }
        attributes |= {"op": op, "deterministic": False} | self.replaced_attributes
        given = {name: value for name, value in attributes.items() if value is not None}
        with jax.enable_x64(True):
            call = jax.jit(lambda *x: jax.ffi.ffi_call("detops", results)(*x, **given))
            outputs = call(*jax.device_put(inputs, jax.devices(self.platform)[0]))
            arrays = tuple(map(np.asarray, outputs))
        return arrays[0] if len(arrays) == 1 else arrays


pytestmark = pytest.mark.parametrize("platform", (os.getenv("JAX_PLATFORMS") or "cpu").split(","))


@each(samples.ALL)
def test_matches_reference(platform, call):
    assert_matches_reference(Handlers(platform), call)


@each(samples.EMPTY)
@pytest.mark.sweep(but_every=4)
def test_empty_axis(platform, call):
    assert_matches_reference(Handlers(platform), call)


@pytest.mark.parametrize("dtype", [*HALF_TYPES, np.dtype(np.float64)], ids=str)
@pytest.mark.parametrize("name", ["deformable_pool", "mining"])
@pytest.mark.sweep(but_every=2)
def test_other_types(platform, name, dtype):
    assert_matches_reference(Handlers(platform), samples.ALL[name].astype(dtype))


@pytest.mark.parametrize("op", detops_kernels.OPS)
def test_every_raw_op_gives_what_the_binding_does(platform, op):
    def outputs(kernels):
        result = kernels.run(op, **good_calls()[op][0])
        arrays = result if isinstance(result, tuple) else [result]
        by_name = dict(zip(detops_kernels.OPS[op].outputs, arrays, strict=True))
        by_name.pop("neighbours", None)  # Its unused rows are never written.
        return by_name

    assert_results_close(outputs(Handlers(platform)), outputs(Kernels(CPU_BACKENDS[0])), 1e-5)


@each(samples.CROWDED)
def test_deterministic_calls_with_threads_and_scratch(platform, call):
    first, second = (evaluate(Handlers(platform, deterministic=True), call) for _ in range(2))
    assert_same_bits(first, second)
    assert_results_close(first, evaluate(Kernels(CPU_BACKENDS[0]), call), 1e-4)


@pytest.mark.parametrize("name", ["roi_align-nan_corner", "match_minus_two", "far_position"])
def test_bad_value(platform, name):
    bad = bad_calls.BAD_VALUES[name]
    if platform == "cpu":
        with pytest.raises(jax.errors.JaxRuntimeError, match=bad.message):
            Handlers(platform).forward(bad.call)
    else:
        assert any(np.isnan(x).any() for x in named(Handlers(platform).forward(bad.call)).values())


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("rows", np.int32(2), "an int64, but it is of another type"),
        ("spatial_scale", np.float64(0.5), "a float32, but it is of another type"),
        ("aligned", np.int64(1), "a bool"),
        ("method", np.int64(1), "a string"),
        ("deterministic", "yes", "a bool"),
        ("cols", None, "an int64, but it is missing"),
    ],
)
def test_an_attribute_of_the_wrong_type_is_refused(platform, name, value, words):
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"`{name}` must be {words}"):
        Handlers(platform, **{name: value}).forward(samples.ALL["roi_align"])
