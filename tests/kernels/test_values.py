"""Every backend gives the right results, for every type and size."""

import functools

import numpy as np
import pytest

from tests.cases import checks, onnx_cases, samples, vectors, worked_examples
from tests.cases.calls import (
    HALF_TYPES,
    Call,
    Reference,
    assert_matches_reference,
    assert_results_close,
    assert_same_bits,
    evaluate,
    tolerance,
)
from tests.cases.samples import each
from tests.cases.vector_calls import TRANSLATIONS, assert_reproduces
from tests.kernels.driver import on_backends

pytestmark = on_backends()

# Past the sizes at which kernels start another tile, chunk, block or thread.
_WIDE = {"shape": (2, 90, 70), "depth": 130, "rois": 40}
_DEEP = {"shape": (2, 38, 50), "rois": 40, "output_size": 7, "spatial_scale": 0.0625}
# Odds that all lie within the error of the CPU's first estimate, in a shuffled order.
_NEAR_TIES = samples.matching(anchors=2000, classes=1, negative_mining_ratio=9.0)
_NEAR_TIES["logits"][..., 0] = 0
_NEAR_TIES["logits"][..., 1] = np.arange(2000) * 777 % 2000 * 1e-4
LARGE = {
    "max_pool": samples.pooling("roi_pool", output_size=(7, 5), **_WIDE),
    "bilinear_pool": samples.pooling("roi_pool", output_size=14, method="bilinear", **_WIDE),
    "roi_align": samples.pooling("roi_align", output_size=(7, 5), **_WIDE),
    "many_rois": samples.pooling("roi_align", output_size=2, shape=(3, 9, 9), rois=1500),
    "many_bins": samples.pooling("roi_align", output_size=(70, 40), rois=2, sampling_ratio=2),
    "psroi_pool": samples.pooling("psroi_pool", depth=21, **_DEEP),
    "deformable_pool": samples.pooling("deformable_psroi_pool", depth=8, offsets=(7, 2), **_DEEP),
    "wide_deformable_pool": samples.pooling(
        "deformable_psroi_pool", output_size=3, group_size=1, offsets=(3, 1), **_WIDE
    ),
    "multilevel_align": samples.pyramid(output_size=(7, 5), levels=4, **_WIDE),
    "eight_levels": samples.pyramid(output_size=2, levels=8, shape=(3, 200, 150), rois=700),
    "rotated_align": samples.pooling(
        "rotated_roi_align", output_size=(7, 5), **_WIDE | {"rois": 12}
    ),
    "many_rotated_rois": samples.pooling("rotated_roi_align", output_size=2, rois=1500),
    "attention": samples.attention(
        levels=[(40, 30), (20, 15), (10, 8), (5, 4)], queries=300, heads=8, depth=32, points=4
    ),
    "wide_attention": samples.attention(queries=40, heads=3, depth=300, points=[70, 1]),
    "conv": samples.convolution(
        shape=(2, 33, 20, 130), kernel=(3, 3, 65, 4), offset_groups=2, padding="same"
    ),
    "mining": samples.matching(anchors=5000, truths=300, classes=20, negative_mining_ratio=0.5),
    "mining_near_ties": _NEAR_TIES,
    "mining_one_class": samples.matching(anchors=300, classes=0, negative_mining_ratio=2.0),
    "more_truths_than_anchors": samples.matching(anchors=300, truths=1100),
    "assignment": samples.CROWDED["assignment"],
    "nms": samples.suppression(boxes=3000, size=0.2, max_outputs=3000),
    "class_nms": samples.flipped(samples.suppression(boxes=3000, classes=5, max_outputs=300)),
    "rotated_nms": samples.rotated_suppression(
        batch=1, boxes=1500, size=0.1, max_outputs=1500, iou_threshold=0.1
    ),
    "soft_nms": samples.soft_suppression(boxes=5000, size=0.2, max_outputs=300),
    "class_soft_nms": samples.soft_suppression(batch=1, boxes=1100, classes=5, max_outputs=1100),
    "rotated_iou": samples.rotated_overlaps(first=70, second=1100, size=0.2),
    "least_cost": samples.least_cost(rows=1100, columns=70, counts=[70, 33]),
    "filter": samples.filtering(shape=(1, 20000), dimensions=3, spread=4.0, normalize="after"),
    "sparse_filter": samples.filtering(shape=(2, 1000), dimensions=5, spread=9.0, channels=21),
    "crf": samples.crf(shape=(1, 70, 90), labels=21),
}


@pytest.mark.parametrize("vector", vectors.cases(*TRANSLATIONS))
def test_vector(kernels, vector):
    assert_reproduces(kernels, vector)


@onnx_cases.each_case
def test_onnx_case(kernels, name):
    onnx_cases.assert_passes(kernels, name)


@each(worked_examples.ALL, "example")
def test_worked_example(kernels, example):
    worked_examples.assert_gives(kernels, example)


@pytest.mark.parametrize("dimensions", range(1, 17))
def test_every_lattice_dimension(kernels, dimensions):
    assert_matches_reference(kernels, samples.filtering(dimensions=dimensions, spread=0.3))


@functools.cache
def _large_reference(name):
    return evaluate(Reference(), LARGE[name])


@pytest.mark.parametrize("name", LARGE)
def test_large_call(kernels, name):
    call = LARGE[name]
    assert_results_close(evaluate(kernels, call), _large_reference(name), tolerance(call))


def test_every_kept_box_suppresses_its_distant_copy(kernels):
    # Three images of 1,100 boxes that do not touch, and then the same boxes with lower scores.
    boxes = np.float32(np.arange(2200)[:, None] % 1100 + [0, 0, 1, 1])
    scores = -np.arange(2200, dtype=np.float32)
    call = Call("nms", boxes=np.stack([boxes] * 3), scores=np.stack([scores] * 3), max_outputs=1101)
    indices, counts = kernels.forward(call)
    assert indices.tolist() == [[*range(1100), -1]] * 3
    assert counts.tolist() == [1100] * 3


@pytest.mark.parametrize("dtype", [*HALF_TYPES, np.dtype(np.float64)], ids=str)
@each(samples.ALL)
def test_other_types(kernels, call, dtype):
    assert_matches_reference(kernels, call.astype(dtype))


@pytest.mark.parametrize("dtype", HALF_TYPES, ids=str)
@pytest.mark.parametrize("op", ["roi_pool", "roi_align", "psroi_pool"])
def test_half_precision_sums_in_float32(kernels, op, dtype):
    # A sum of ones in either type stops growing by 2048.
    cell = np.ones((1, 1, 1, 1), dtype)
    call = worked_examples.pool([[0, 0, 0, 1, 1]] * 4096, 1, cell, op)
    gradient = kernels.gradients(call, np.ones((4096, 1, 1, 1), dtype))["features"]
    assert gradient.item() == 4096


@each(samples.DIFFERENTIABLE)
def test_gradients_match_finite_differences(kernels, call):
    checks.assert_gradients_match_finite_differences(kernels, call)


def test_select_is_the_transpose_of_the_max_pool_gradient(kernels):
    call = samples.pooling("roi_pool", output_size=2, depth=19)
    rng = np.random.default_rng(0)
    values, upstream = samples.normal(rng, 2, 7, 9, 19), samples.normal(rng, 6, 2, 2, 19)
    tensors = {"features": call["features"], "rois": call["rois"][None], "values": values}
    selected = kernels.run("RoiMaxPoolSelect", rows=2, cols=2, **tensors)
    gradient = Reference().gradients(call, upstream)["features"]
    vectors.assert_close(np.vdot(selected, upstream), np.vdot(values, gradient), 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, *HALF_TYPES], ids=np.dtype)
@pytest.mark.parametrize("shape", [(3, 1, 1), (2, 49, 700), (2, 1100, 37), (1, 3, 11000)], ids=str)
def test_swapped_axes(kernels, shape, dtype):
    values = samples.normal(np.random.default_rng(0), *shape).astype(dtype)
    assert_same_bits(kernels.run("SwapAxes", values=values), values.swapaxes(1, 2))


@each(samples.EMPTY)
def test_empty_axis(kernels, call):
    assert_matches_reference(kernels, call)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@each(samples.DIFFERENTIABLE)
@pytest.mark.sweep(but_every=5)
def test_non_finite_activations_flow(kernels, call, value):
    checks.assert_flows_forward(kernels, call, value)
    checks.assert_flows_backward(kernels, call, value)
