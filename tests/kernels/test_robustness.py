"""Every raw op either refuses damaged input or runs on it safely.

A crash fails these tests anywhere. Under a sanitizer, so does any stray read or write.
"""

import collections
import functools

import numpy as np
import pytest

import detops_kernels
from tests import samples
from tests.calls import evaluate
from tests.kernels.driver import BACKENDS, Kernels

pytestmark = [
    pytest.mark.parametrize("backend", BACKENDS),
    pytest.mark.parametrize("op", detops_kernels.OPS),
]


@functools.cache
def good_calls():
    """For each raw op, arguments that it accepts: its last use in each of the samples."""
    calls = collections.defaultdict(dict)

    class Recorder(Kernels):
        def run(self, op, **arguments):
            calls[op][sample] = arguments
            return super().run(op, **arguments)

    for sample in samples.ALL:
        evaluate(Recorder(BACKENDS[0]), samples.ALL[sample])
    pooling = calls["RoiMaxPool"]["max_pool"]
    calls["RoiMaxPoolSelect"]["max_pool"] = pooling | {"values": pooling["features"]}
    return {op: list(by_sample.values()) for op, by_sample in calls.items()}


def _outputs(kernels, op, arguments):
    """The op's outputs by name, or None if it refuses."""
    try:
        result = kernels.run(op, **arguments)
    except ValueError as error:
        assert "`" in str(error), "the message names no argument"
        return None
    arrays = result if isinstance(result, tuple) else [result]
    outputs = dict(zip(detops_kernels.OPS[op].outputs, arrays, strict=True))
    outputs.pop("neighbours", None)  # Its unused rows are never written.
    return outputs


def _assert_safe(backend, op, arguments):
    """Returns whether the op accepts `arguments`.

    It runs twice, since uninitialised memory or a race would make the two runs differ.
    """
    tensors = {name: arguments[name].copy() for name in detops_kernels.OPS[op].inputs}
    first, second = (
        _outputs(Kernels(backend, threads=run, seed=run, deterministic=True), op, arguments)
        for run in (1, 2)
    )
    assert (first is None) == (second is None)
    for name in first or ():
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)
    # The default GPU kernels are other code than the deterministic ones.
    assert (_outputs(Kernels(backend), op, arguments) is None) == (first is None)
    for name, before in tensors.items():
        assert arguments[name].tobytes() == before.tobytes(), f"{name} was written to"
    return first is not None


def _each_tensor(op):
    for arguments in good_calls()[op]:
        for name in detops_kernels.OPS[op].inputs:
            yield arguments, name, arguments[name]


def test_mismatched_shapes(backend, op):
    accepted = []
    for arguments, name, array in _each_tensor(op):
        for axis, size in enumerate(array.shape):
            for changed in {0, 1, size + 1} - {size}:
                shape = *array.shape[:axis], changed, *array.shape[axis + 1 :]
                accepted.append(
                    _assert_safe(backend, op, arguments | {name: np.resize(array, shape)})
                )
    assert not all(accepted)


def test_wrong_ranks_and_types_are_refused(backend, op):
    for arguments, name, array in _each_tensor(op):
        other_type = np.int32 if array.dtype.kind == "f" else np.float32
        for wrong in array[None], array.astype(other_type):
            with pytest.raises(ValueError, match=name):
                Kernels(backend).run(op, **arguments | {name: wrong})


def _extremes(dtype):
    if dtype.kind == "f":
        return [np.nan, np.inf, -np.inf, 1e38, -1e38, 3e9, -3e9, 1e5, 1e-44]
    limits = np.iinfo(dtype)
    return [limits.min, limits.max, -2, -1, 0, 5, 1000]


def test_extreme_values(backend, op):
    rng = np.random.default_rng(0)
    for arguments, name, array in _each_tensor(op):
        for value in _extremes(array.dtype):
            hit = rng.random(array.shape) < 0.3
            if name == "rois":
                hit[..., 0] = False  # A bad image would hide the corners from the kernel.
            damaged = np.where(hit, array.dtype.type(value), array)
            _assert_safe(backend, op, arguments | {name: damaged})


def test_shuffled_values(backend, op):
    """Each index stays plausible, but splits go backwards and a lattice contradicts itself."""
    rng = np.random.default_rng(0)
    for arguments, name, array in _each_tensor(op):
        for damaged in np.flip(array), rng.permutation(array.ravel()).reshape(array.shape):
            _assert_safe(backend, op, arguments | {name: damaged})


def test_extreme_attributes(backend, op):
    extremes = {int: [-(2**63), -1, 0, 2**63 - 1], float: _extremes(np.dtype("f4")), str: [""]}
    for arguments in good_calls()[op]:
        assert _assert_safe(backend, op, arguments)
        for name, default in detops_kernels.OPS[op].attrs.items():
            for value in extremes.get(type(default), [not default]):
                _assert_safe(backend, op, arguments | {name: value})
