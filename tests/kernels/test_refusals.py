"""A CPU refuses a bad value, a GPU takes its row as padding, and both refuse a bad shape."""

import numpy as np
import pytest

from tests import bad_calls
from tests.calls import Reference, assert_results_close, evaluate, tolerance, upstream_for
from tests.kernels.driver import CPU_BACKENDS, GPU_BACKENDS, on_backends
from tests.samples import each
from tests.vectors import assert_close


@on_backends(CPU_BACKENDS)
@each(bad_calls.BAD_VALUES, "bad")
def test_cpu_refuses_bad_value(kernels, bad):
    with pytest.raises(ValueError, match=bad.message):
        kernels.forward(bad.call)


@on_backends(CPU_BACKENDS)
@each(bad_calls.BAD_ROIS, "bad")
def test_cpu_gradient_refuses_bad_roi(kernels, bad):
    upstream = upstream_for(kernels.forward(bad.good))
    with pytest.raises(ValueError, match=bad.message):
        kernels.gradients(bad.call, upstream)


@on_backends(GPU_BACKENDS)
@each(bad_calls.BAD_ROIS | bad_calls.BAD_TARGETS, "bad")
def test_gpu_takes_bad_row_as_padding(kernels, bad):
    want = evaluate(Reference(), bad.as_padding)
    if bad.argument == "matches":
        del want["matches"]  # The raw op does not return them.
    assert_results_close(evaluate(kernels, bad.call), want, tolerance(bad.good))


@on_backends(GPU_BACKENDS)
@each(bad_calls.BAD_POSITIONS, "bad")
def test_gpu_leaves_bad_point_out(kernels, bad):
    image, point, _ = bad.index
    others = {name: np.delete(array, point, axis=1) for name, array in bad.good.tensors.items()}
    want = Reference().forward(bad.good.replace(**others))[image]
    assert_close(kernels.forward(bad.call)[image], np.insert(want, point, 0, axis=0), 1e-5)


@on_backends()
@each(bad_calls.BAD_SHAPES, "call, argument")
def test_bad_shape(kernels, call, argument):
    with pytest.raises(ValueError, match=argument):
        kernels.forward(call)
