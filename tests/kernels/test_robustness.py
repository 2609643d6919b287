"""Every raw op either refuses damaged input or runs on it safely.

A crash fails these tests anywhere. Under a sanitizer, so does any stray read or write.
"""

import numpy as np
import pytest

import detops_kernels
from tests.kernels.driver import BACKENDS, Kernels
from tests.kernels.raw_calls import EXTREME_ATTRIBUTES, assert_safe, extremes, good_calls

pytestmark = [
    pytest.mark.parametrize("backend", BACKENDS),
    pytest.mark.parametrize("op", detops_kernels.OPS),
]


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
                    assert_safe(backend, op, arguments | {name: np.resize(array, shape)})
                )
    assert all(accepted) == (op == "SwapAxes")  # The only op that takes any shape.


def test_wrong_ranks_and_types_are_refused(backend, op):
    for arguments, name, array in _each_tensor(op):
        other_type = np.int32 if array.dtype.kind == "f" else np.float32
        for wrong in array[None], array.astype(other_type):
            with pytest.raises(ValueError, match=name):
                Kernels(backend).run(op, **arguments | {name: wrong})


def test_extreme_values(backend, op):
    rng = np.random.default_rng(0)
    for arguments, name, array in _each_tensor(op):
        for value in extremes(array.dtype):
            hit = rng.random(array.shape) < 0.3
            if name == "rois":
                hit[..., 0] = False  # A bad image would hide the corners from the kernel.
            damaged = np.where(hit, array.dtype.type(value), array)
            assert_safe(backend, op, arguments | {name: damaged})


def test_shuffled_values(backend, op):
    """Each index stays plausible, but splits go backwards and a lattice contradicts itself."""
    rng = np.random.default_rng(0)
    for arguments, name, array in _each_tensor(op):
        for damaged in np.flip(array), rng.permutation(array.ravel()).reshape(array.shape):
            assert_safe(backend, op, arguments | {name: damaged})


def test_extreme_attributes(backend, op):
    for arguments in good_calls()[op]:
        assert assert_safe(backend, op, arguments)
        for name, default in detops_kernels.OPS[op].attrs.items():
            for value in EXTREME_ATTRIBUTES[type(default)]:
                assert_safe(backend, op, arguments | {name: value})
