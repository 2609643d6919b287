"""What every op promises of its results, in every mode and type."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from detops_kernels._binding import take_used_fast_paths
from tests.cases import checks, samples
from tests.cases.calls import (
    HALF_TYPES,
    Reference,
    assert_matches_reference,
    assert_results_close,
    assert_same_bits,
    evaluate,
    named,
    tolerance,
)
from tests.cases.samples import each
from tests.ops.modes import COMPILED, EAGER, as_function, in_modes, to_numpy


@in_modes()
@each(samples.ALL)
def test_matches_reference(mode, call):
    assert_matches_reference(mode, call)


@in_modes(EAGER, COMPILED)
@pytest.mark.parametrize("dtype", [*HALF_TYPES, np.dtype(np.float64)], ids=str)
@each(samples.ALL)
@pytest.mark.sweep(but_every=5)
def test_features_may_have_any_float_type(mode, dtype, call):
    call = call.astype(dtype)
    got = evaluate(mode, call)
    assert_results_close(got, evaluate(Reference(), call), tolerance(call))
    typed_like_features = {f"{name} gradient" for name in call.activations}
    if call.op not in ("linear_assignment", "rotated_box_iou"):
        typed_like_features.add("output")
    if dtype == np.float64:
        typed_like_features.add("scores")
    for name, array in got.items():
        assert array.dtype in ([dtype] if name in typed_like_features else [np.float32, np.int32])


@in_modes()
@each(samples.EMPTY | {"crf-no_images": samples.without_images(samples.CRF["crf"])})
@pytest.mark.sweep(but_every=5)
def test_empty_axis(mode, call):
    assert_matches_reference(mode, call)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@each(samples.DIFFERENTIABLE)
@pytest.mark.sweep(but_every=3)
def test_non_finite_activations_flow(call, value):
    checks.assert_flows_forward(EAGER, call, value)
    checks.assert_flows_backward(EAGER, call, value)


@each(samples.ALL)
def test_batch_equals_its_images(call):
    batched = named(EAGER.forward(call))
    for image in range(2):
        alone = {name: call[name][[image]] for name in samples.per_image(call)}
        rows = [image]
        if "rois" in alone:
            rows = call["rois"][:, 0] == image
            alone |= {name: call[name][rows] for name in alone.keys() - call.maps.keys()}
            alone["rois"][:, 0] = 0
        want = {name: array[rows] for name, array in batched.items()}
        assert_results_close(EAGER.forward(call.replace(**alone)), want, 1e-6)


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("op", ["roi_pool", "roi_align"])
def test_output_too_large_for_the_cache(op):
    """The CPU writes it with streaming stores, which need TensorFlow's tensors to be aligned."""
    call = samples.pooling(op, shape=(1, 20, 30), depth=400, rois=120, output_size=7)
    take_used_fast_paths()
    halves = [EAGER.forward(call.replace(rois=rois)) for rois in np.split(call["rois"], 2)]
    assert "streaming_stores" not in take_used_fast_paths()
    whole = EAGER.forward(call)
    assert "streaming_stores" in take_used_fast_paths()
    assert_same_bits(whole, np.concatenate(halves))


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("compiled", [False, True], ids=["graph", "compiled"])
@each(samples.CROWDED)
@pytest.mark.sweep(but_every=3)
def test_one_op_called_from_eight_threads(call, compiled):
    function = tf.function(as_function(call), autograph=False, jit_compile=compiled)
    # Each thread has inputs of its own, so that any state shared between calls would show.
    inputs = [
        call.tensors | {name: np.roll(array, shift) for name, array in call.activations.items()}
        for shift in range(8)
    ]
    want = [to_numpy(function(tensors)) for tensors in inputs]

    def run(tensors):
        with tf.device("CPU"):
            return to_numpy(function(tensors))

    with ThreadPoolExecutor(8) as pool:
        for got, own in zip(pool.map(run, 2 * inputs), 2 * want, strict=True):
            assert_same_bits(got, own)


def _traced_shapes(call, unknown):
    """The static shapes of the results, where the first axis of the `unknown` tensors is open."""
    specs = {
        name: tf.TensorSpec(
            [None if name in unknown else len(array), *array.shape[1:]], array.dtype
        )
        for name, array in call.tensors.items()
    }
    traced = tf.function(as_function(call), autograph=False).get_concrete_function(specs)
    return [output.shape.as_list() for output in traced.outputs]


@each(samples.ALL)
def test_output_shapes_are_static(call):
    want = [list(array.shape) for array in named(Reference().forward(call)).values()]
    assert _traced_shapes(call, unknown=()) == want
    assert _traced_shapes(call, samples.per_image(call)) == [[None, *shape[1:]] for shape in want]
