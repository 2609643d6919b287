"""Anchors, overlap and box coding."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import detops
from tests.boxes import reference
from tests.boxes.reference import random_boxes
from tests.cases.vectors import assert_close
from tests.ops.modes import in_modes
from tests.references import matching

seeded = settings(derandomize=True, deadline=None, max_examples=30)
rngs = st.integers(0, 2**32 - 1).map(np.random.default_rng)
counts = st.integers(0, 5)


def empty_sizes(*sizes):
    """Cases for `--sweep`: `sizes`, with each in turn made 0."""
    return [
        pytest.param((*sizes[:axis], 0, *sizes[axis + 1 :]), marks=pytest.mark.sweep)
        for axis in range(len(sizes))
    ]


@seeded
@given(rngs, st.tuples(counts, counts), st.integers(1, 3), st.integers(1, 3))
def test_anchors_equal_the_reference(rng, grid_size, num_sizes, num_ratios):
    stride, offset = rng.uniform(1, 32, 2), rng.uniform(0, 1, 2)
    sizes, ratios = rng.uniform(4, 99, (num_sizes, 2)), rng.uniform(0.2, 5, num_ratios)
    got = detops.anchors(grid_size, stride, sizes, ratios, offset=offset)
    assert got.dtype == tf.float32
    assert_close(got, reference.anchors(grid_size, stride, sizes, ratios, offset), 1e-6)


@in_modes()
def test_anchors_follow_a_map_of_unknown_size(mode):
    got = mode.run(
        lambda x: detops.anchors(tf.shape(x["map"])[1:3], 16, [32, 64], [0.5, 2]),
        {"map": np.zeros((1, 3, 5, 8))},
    )
    want = reference.anchors((3, 5), (16, 16), [(32, 32), (64, 64)], [0.5, 2], (0.5, 0.5))
    assert_close(got, want, 1e-6)


def test_anchors_of_a_known_grid_have_a_known_count():
    traced = tf.function(lambda: detops.anchors((3, 5), 16, [32, 64])).get_concrete_function()
    assert traced.output_shapes == (30, 4)


@seeded
@given(rngs, counts, counts)
def test_iou_equals_the_reference_and_broadcasts(rng, n, m):
    shared, per_image = random_boxes(rng, n), random_boxes(rng, 2, m)
    want = [matching.box_iou(shared, boxes) for boxes in per_image]
    assert_close(detops.box_iou(shared, per_image), want, 0)


@in_modes()
@pytest.mark.parametrize(
    ("first", "second", "dtype", "want"),
    [
        ([1, 1, 1, 1], [1, 1, 1, 1], np.float32, 0),
        ([3, 0, 1, 2], [0, 0, 2, 2], np.float32, 0),
        ([0, 0, 2, 2], [0, 0, 2, 1], np.int32, 0.5),
        ([0, 0, 300, 300], [0, 0, 300, 290], np.float16, 29 / 30),
        ([0, 0, np.nan, 2], [0, 0, 2, 2], np.float32, np.nan),
    ],
    ids=["point", "inverted", "no_plus_one", "area_past_float16", "nan"],
)
def test_iou_of_awkward_boxes(first, second, dtype, want, mode):
    tensors = {"boxes1": np.array([first], dtype), "boxes2": np.array([second], dtype)}
    got = mode.run(lambda x: detops.box_iou(**x), tensors)
    assert got.dtype == np.float32
    assert_close(got, [[want]], 1e-7)


@in_modes()
@pytest.mark.parametrize("n", [5, pytest.param(0, marks=pytest.mark.sweep)])
def test_generalized_iou_equals_the_reference_and_broadcasts(mode, n):
    rng = np.random.default_rng(0)
    shared, per_image = random_boxes(rng, n), random_boxes(rng, 2, 7)
    want = [reference.generalized_iou(a, b) for boxes in per_image for a in shared for b in boxes]
    got = mode.run(
        lambda x: detops.generalized_box_iou(**x), {"boxes1": shared, "boxes2": per_image}
    )
    assert_close(got, np.reshape(want, (2, n, 7)), 1e-6)


def test_generalized_iou_of_points_is_finite_and_so_is_its_gradient():
    points = tf.constant([[1.0, 1, 1, 1], [3, 3, 3, 3]])
    with tf.GradientTape() as tape:
        tape.watch(points)
        got = detops.generalized_box_iou(points, points)
    assert_close(got, [[0, -1], [-1, 0]], 0)
    assert np.isfinite(tape.gradient(got, points)).all()


@seeded
@given(rngs, st.integers(1, 20), st.integers(1, 4))
def test_encoding_is_that_of_multibox_target(rng, num_anchors, num_boxes):
    anchors, boxes = random_boxes(rng, num_anchors), random_boxes(rng, 1, num_boxes)
    labels, variances = np.zeros((1, num_boxes), np.int32), rng.uniform(0.1, 2, 4)
    want = detops.multibox_target(anchors, boxes, labels, variances=variances.tolist())
    table = detops.encode_boxes(anchors, boxes[:, :, None], variances=variances)
    assert_close(detops.target_assign(table, labels, want.matches).boxes, want.boxes, 2e-6)


@in_modes()
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_decoding_inverts_encoding(mode, dtype, tolerance):
    def round_trip(x):
        deltas = detops.encode_boxes(x["anchors"], x["boxes"], variances=(1, 2, 3, 4))
        return detops.decode_boxes(x["anchors"], deltas, variances=(1, 2, 3, 4))

    rng = np.random.default_rng(0)
    anchors, boxes = random_boxes(rng, 50), random_boxes(rng, 3, 50).astype(dtype)
    got = mode.run(round_trip, {"anchors": anchors, "boxes": boxes})
    assert got.dtype == dtype
    assert_close(got, boxes, tolerance)


def test_boxes_without_area_encode_to_zeros_with_finite_gradients():
    anchors = tf.constant([[0.0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 2, 2]])
    boxes = tf.constant([[0.2, 0.1, 0.2, 0.4], [-1, -1, -1, -1], [2, 2, 2, 2]])
    with tf.GradientTape() as tape:
        tape.watch([anchors, boxes])
        deltas = detops.encode_boxes(anchors, boxes)
        outputs = [deltas, detops.box_iou(anchors, boxes)]
    assert_close(deltas, np.zeros((3, 4)), 0)
    assert np.isfinite(tape.gradient(outputs, [anchors, boxes])).all()


@in_modes()
def test_decoding_limits_growth_and_keeps_nan(mode):
    deltas = np.float32([[0, 0, 1e4, np.inf], [0, 0, np.nan, 0]])
    got = mode.run(lambda x: detops.decode_boxes([-8, -8, 8, 8], x["deltas"]), {"deltas": deltas})
    assert_close(got, [[-500, -500, 500, 500], [np.nan, -8, np.nan, 8]], 1e-6)


def test_the_limit_on_growth_can_be_lifted():
    deltas = [0, 0, 5 * math.log(1000), 0]
    got = detops.decode_boxes([-1, -1, 1, 1], deltas, max_growth=math.inf)
    assert_close(got, [-1000, -1, 1000, 1], 1e-6)


def test_half_precision_deltas_decode_in_float32():
    anchor = np.float32([517.7, 0, 1333.4, 9])
    got = detops.decode_boxes(anchor, tf.zeros(4, tf.bfloat16))
    assert got.dtype == tf.float32
    assert_close(got, anchor, 1e-7)


def test_our_format_is_the_one_that_keras_calls_xyxy():
    centred = keras.utils.bounding_boxes.convert_format(
        detops.anchors((1, 1), 16, [(4, 8)]), source="xyxy", target="center_xywh"
    )
    assert_close(centred, [[8, 8, 8, 4]], 0)


def test_generalized_iou_takes_a_flipped_box_for_an_empty_one():
    assert_close(detops.generalized_box_iou([[4, 4, 0, 0]], [[0, 0, 1, 1]]), [[-15 / 16]], 1e-6)
