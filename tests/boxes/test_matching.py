"""Matching by overlap, and DETR's matching cost."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import detops
from tests.boxes import reference
from tests.boxes.reference import random_boxes
from tests.boxes.test_geometry import counts, empty_sizes, rngs, seeded
from tests.cases.vectors import assert_close
from tests.ops.modes import COMPILED, EAGER, GRAPH, in_modes

RPN = {"positive_threshold": 0.5, "negative_threshold": 0.2, "allow_low_quality": True}
FOCAL = {"class_cost": "focal", "class_weight": 2, "l1_weight": 3, "alpha": 0.4, "gamma": 1.5}


def run(mode, name, tensors, **options):
    return mode.run(lambda x: getattr(detops, name)(**x, **options), tensors)


def scene(rng, batch, num_anchors, truths):
    """On a coarse grid, so that overlaps tie and some boxes have no area."""
    return {
        "anchors": (random_boxes(rng, batch, num_anchors) / 10).round(),
        "boxes": (random_boxes(rng, batch, truths) / 10).round(),
        "labels": rng.integers(-1, 3, (batch, truths)),
    }


def assert_matches_reference(mode, tensors, **options):
    got = run(mode, "match_boxes", tensors, **options)
    for field, wanted in zip(got, reference.match_boxes(**tensors, **options), strict=True):
        assert_close(field, wanted, 1e-6)


@seeded
@given(rngs, counts, st.sampled_from([(0.5, 0.25), (0.5, 0.5), (0, 0), (1, 0.5)]), st.booleans())
def test_matches_equal_the_reference(rng, truths, band, allow_low_quality):
    options = dict(zip(RPN, (*band, allow_low_quality), strict=True))
    assert_matches_reference(EAGER, scene(rng, 1, 20, truths), **options)


@in_modes()
@pytest.mark.parametrize("sizes", [(2, 40, 4), *empty_sizes(2, 5, 2)])
def test_matches_equal_the_reference_with_unknown_sizes(mode, sizes):
    assert_matches_reference(mode, scene(np.random.default_rng(0), *sizes), **RPN)


def test_the_band_includes_its_lower_edge_only():
    anchors = [[0, 0, width, 1] for width in (6, 5, 2, 1)]
    band = {"positive_threshold": 0.75, "negative_threshold": 0.25}
    targets = detops.match_boxes(anchors, [[[0, 0, 8, 1]]], [[0]], **band)
    assert targets.labels.numpy().tolist() == [[1, -1, -1, 0]]


def test_padding_and_non_finite_proposals_add_nothing_to_the_loss():
    proposals = [[0, 0, 4, 4], [5, 5, 9, 9], [0, 0, 0, 0], [0, 0, np.nan, 4], [0, 0, np.inf, 4]]
    boxes, labels = [[[np.nan] * 4, [0, 0, 4, 4]]], [[-1, 0]]
    targets = detops.match_boxes(proposals, boxes, labels, allow_low_quality=True)
    assert targets.labels.numpy().tolist() == [[1, 0, -1, -1, -1]]
    loss = detops.multibox_loss(targets, np.zeros((1, 5, 4)), np.zeros((1, 5, 2)))
    assert_close(loss, 2 * np.log(2), 1e-7)


def test_ragged_truths_and_float64_are_taken():
    targets = detops.match_boxes(np.float64([[0, 0, 4, 4]]), [[], [[0, 0, 4, 4]]], [[], [2]])
    assert targets.labels.numpy().tolist() == [[0], [3]]
    assert targets.boxes.dtype == targets.label_weights.dtype == tf.float64


def with_a_bad_truth(edge, label):
    boxes = np.float32([[[0, 0, 4, 4]], [[0, 0, edge, 4]]])
    return {"boxes": boxes, "labels": np.int32([[0], [label]])}


@in_modes(EAGER, GRAPH)
@pytest.mark.parametrize(("edge", "label"), [(np.inf, 0), (4, -2)])
def test_a_bad_truth_is_refused(mode, edge, label):
    message = rf"match_boxes: .* row 0 of image 1 is \[0 0 {edge} 4\] with the label {label}"
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        run(mode, "match_boxes", with_a_bad_truth(edge, label), anchors=[[0, 0, 4, 4]])


def test_under_xla_a_bad_truth_gives_its_image_nan_weights():
    targets = run(COMPILED, "match_boxes", with_a_bad_truth(np.nan, 0), anchors=[[0, 0, 4, 4]])
    assert_close([targets.box_weights, targets.label_weights], [[[1], [np.nan]]] * 2, 0)


def queries_and_truths(batch, queries, truths):
    rng = np.random.default_rng(0)
    return {
        "predicted": random_boxes(rng, batch, queries) / 90,
        "logits": rng.normal(0, 3, (batch, queries, 5)).astype(np.float32),
        "boxes": random_boxes(rng, batch, truths) / 90,
        "labels": rng.integers(0, 5, (batch, truths)),
    }


@in_modes()
@pytest.mark.parametrize("sizes", [(2, 6, 3), *empty_sizes(2, 6, 3)])
def test_focal_costs_equal_the_reference(mode, sizes):
    assert_costs_equal_reference(mode, sizes, FOCAL)


@pytest.mark.parametrize("sizes", [(2, 6, 3), (0, 6, 3), (2, 0, 3), (2, 6, 0)])
def test_softmax_costs_equal_the_reference(sizes):
    assert_costs_equal_reference(EAGER, sizes, {})


def assert_costs_equal_reference(mode, sizes, options):
    x, want = queries_and_truths(*sizes), np.zeros(sizes)
    for image, query, truth in np.ndindex(sizes):
        pair = (x[name][image, row] for name, row in zip(x, [query] * 2 + [truth] * 2, strict=True))
        want[image, query, truth] = reference.matching_cost(*pair, **options)
    got = run(mode, "detr_matching_cost", x, **options)
    assert_close(got.costs, want, 1e-6)
    assert got.counts.tolist() == [sizes[2]] * sizes[0]


def test_centred_boxes_cost_the_same():
    x = queries_and_truths(2, 6, 3)
    centred = {name: reference.centred(x[name]) for name in ("predicted", "boxes")}
    got = detops.detr_matching_cost(**x | centred, box_format="center_xywh")
    assert_close(got.costs, detops.detr_matching_cost(**x).costs, 1e-6)


def test_the_focal_cost_of_a_saturated_logit_is_finite():
    box = [[0, 0, 1, 1]]
    options = {"class_cost": "focal", "giou_weight": 0}
    got = detops.detr_matching_cost([box * 2], [[[200], [-200]]], [box], [[0]], **options)
    assert_close(got.costs, [[[-150], [50]]], 1e-6)


@pytest.mark.parametrize("queries", [2, 3, 8])
def test_padding_anywhere_leaves_the_truths_their_queries(queries):
    x, real = queries_and_truths(2, queries, 6), np.array([1, 3, 4])
    want = linear_sum_assignment(detops.detr_matching_cost(**x).costs.numpy()[0][:, real])
    x["labels"][0, [0, 2, 5]] = x["labels"][1] = -1
    x["boxes"][x["labels"] < 0] = np.nan
    costs, ends = detops.detr_matching_cost(**x)
    assert ends.numpy().tolist() == [5, 0] and np.isfinite(costs).all()
    rows, columns = linear_sum_assignment(costs[0, :, :5])
    is_real = np.isin(columns, real)
    np.testing.assert_equal([rows[is_real], columns[is_real]], [want[0], real[want[1]]])


def test_a_label_past_the_last_column_is_refused_or_under_xla_is_padding():
    x = queries_and_truths(2, 6, 3)
    x["labels"][1, 2] = 5
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"5 columns.*row 2 of image 1 is 5"):
        run(GRAPH, "detr_matching_cost", x)
    x["boxes"][0, 1, 0] = np.inf
    got = run(COMPILED, "detr_matching_cost", x)
    assert got.counts.tolist() == [3, 2]
    assert np.isnan(got.costs).all(1).tolist() == [[False, True, False], [False] * 3]


def test_no_gradient_flows_through_matching():
    boxes, logits = tf.Variable([[[0.0, 0, 4, 4]]]), tf.Variable([[[0.0, 1]]])
    with tf.GradientTape() as tape:
        truth = [[[0, 0, 4, 5]]], [[0]]
        costs = detops.detr_matching_cost(boxes, logits, *truth).costs
        outputs = [costs, detops.match_boxes(boxes, *truth).boxes]
    assert tape.gradient(outputs, [boxes, logits]) == [None, None]


def test_a_forbidden_pair_leaves_the_padding_column_finite():
    boxes, logits = [[[0, 0, 1, 1]] * 2], [[[-np.inf, 0], [0, 0]]]
    costs = detops.detr_matching_cost(boxes, logits, boxes, [[-1, 0]], class_cost="focal")
    assert detops.linear_assignment(*costs).numpy().tolist() == [[0, 1]]
    with pytest.raises(TypeError, match=r"\*costs"):
        detops.linear_assignment(costs)


def test_a_mixed_precision_layer_may_predict_the_boxes():
    predicted, logits = tf.constant([[[0, 0, 1, 1]]], tf.bfloat16), tf.zeros((1, 1, 2), tf.bfloat16)
    layer = detops.layers.DETRMatchingCost(dtype="mixed_bfloat16")
    costs, _ = layer(predicted, logits, tf.constant([[[0.0, 0, 1, 1]]]), tf.constant([[0]]))
    assert costs.numpy().tolist() == [[[-2.5]]]
