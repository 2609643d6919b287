"""Detections and proposals."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import detops
from tests.boxes import reference
from tests.boxes.test_geometry import rngs, seeded
from tests.cases.vectors import assert_close
from tests.ops.modes import EAGER, GRAPH, in_modes

SMALL = {"max_outputs": 6, "max_candidates": 25, "iou_threshold": 0.3}
each_function = pytest.mark.parametrize("name", ["decode_detections", "generate_proposals"])


def predictions(name, rng, batch, num_anchors):
    def normal(*shape):
        return rng.normal(0, 2, (batch, num_anchors, *shape)).astype(np.float32)

    # Rounded proposal scores tie often.
    scores = {"logits": normal(4)} if name == "decode_detections" else {"scores": normal().round()}
    return scores | {
        "anchors": reference.random_boxes(rng, num_anchors),
        "deltas": normal(4),
        "image_size": rng.integers(30, 80, (batch, 2)),
    }


def run(mode, name, tensors, **options):
    return mode.run(lambda x: getattr(detops, name)(**x, **options), tensors)


def assert_equals_reference(mode, name, tensors, **options):
    options |= {"score_threshold": 0.2} if name == "decode_detections" else {"min_size": 6}
    want = getattr(reference, name)(**tensors, **options)
    for got, wanted in zip(run(mode, name, tensors, **options), want, strict=True):
        assert_close(got, wanted, 2e-6)


@each_function
@seeded
@given(
    rng=rngs,
    batch=st.integers(1, 3),
    num_anchors=st.integers(0, 40),
    max_outputs=st.integers(1, 50),
    max_candidates=st.none() | st.integers(1, 50),
    iou_threshold=st.sampled_from([0.0, 0.3, 0.7, 1.0]),
)
def test_equals_the_reference(name, rng, batch, num_anchors, **options):
    assert_equals_reference(EAGER, name, predictions(name, rng, batch, num_anchors), **options)


@each_function
@in_modes()
@pytest.mark.parametrize("num_anchors", [0, 40])
def test_equals_the_reference_with_unknown_sizes(name, mode, num_anchors):
    tensors = predictions(name, np.random.default_rng(0), 2, num_anchors)
    assert_equals_reference(mode, name, tensors, **SMALL)


@each_function
@in_modes()
def test_an_empty_batch_gives_empty_results(name, mode):
    got = run(mode, name, predictions(name, np.random.default_rng(0), 0, 5), **SMALL)
    assert (got.boxes.shape, got.scores.shape, got.counts.shape) == ((0, 6, 4), (0, 6), (0,))


@each_function
def test_half_precision_predictions_give_float32_of_a_static_size(name):
    tensors = predictions(name, np.random.default_rng(0), 1, 5)
    specs = {key: tf.TensorSpec([None] * value.ndim, tf.float16) for key, value in tensors.items()}
    traced = tf.function(partial(getattr(detops, name), **SMALL)).get_concrete_function(**specs)
    found = traced.structured_outputs
    assert (found.boxes.shape.as_list(), found.boxes.dtype) == ([None, 6, 4], tf.float32)
    assert (found.scores.shape.as_list(), found.scores.dtype) == ([None, 6], tf.float32)


def propose(mode, deltas, scores, **options):
    """Proposals in a 16x16 image, every anchor being `[0, 0, 15, 15]`."""
    tensors = {"deltas": np.float32([deltas]), "scores": np.float32([scores])}
    anchors = [[0, 0, 15, 15]] * len(deltas)
    options |= {"anchors": anchors, "image_size": (16, 16), "max_outputs": 3}
    return run(mode, "generate_proposals", tensors, **options)


@in_modes()
def test_too_few_proposals_are_padded_and_not_repeated(mode):
    found = propose(mode, [[0, 0, 0, 0]], [0.5])
    assert found.boxes.tolist() == [[[0, 0, 15, 15], [0, 0, 0, 0], [0, 0, 0, 0]]]
    assert (found.scores.tolist(), found.counts.tolist()) == ([[0.5, 0, 0]], [1])


@in_modes()
def test_a_proposal_under_the_minimum_size_is_dropped(mode):
    assert propose(mode, [[0, 0, -100, 0]], [0.5], min_size=4).counts.tolist() == [0]


def test_a_proposal_of_exactly_the_minimum_size_is_kept():
    assert propose(EAGER, [[0, 0, 0, 0]], [0.5], min_size=15).counts.tolist() == [1]


@in_modes()
def test_non_finite_candidates_take_no_place_and_suppress_nothing(mode):
    deltas = [[np.nan, 0, 0, 0], [0, 0, np.nan, 0], [0, np.inf, 0, 0], [0] * 4, [0] * 4]
    found = propose(mode, deltas, [4, 3, 2, np.nan, 1], max_candidates=1)
    assert (found.scores.tolist(), found.counts.tolist()) == ([[1, 0, 0]], [1])


def test_no_gradient_reaches_the_proposal_network():
    deltas, scores = tf.Variable(tf.zeros((1, 1, 4))), tf.Variable([[1.0]])
    with tf.GradientTape() as tape:
        found = detops.generate_proposals([[0, 0, 8, 8]], deltas, scores, (16, 16))
    assert tape.gradient(found[:2], [deltas, scores]) == [None, None]


@in_modes()
def test_one_box_may_have_several_classes_but_padding_and_nan_have_none(mode):
    tensors = {
        "anchors": np.float32([[[0, 0, 0, 0], [-4, 0, 8, 8], [-4, 0, 8, 8], [20, 20, 30, 30]]]),
        "deltas": np.zeros((1, 4, 4), np.float32),
        "logits": np.float32([[[0, 9, 9], [0, 1, 1], [0, 1, 1], [0, np.nan, 9]]]),
    }
    found = run(mode, "decode_detections", tensors, max_outputs=3)
    assert found.labels.tolist() == [[0, 1, -1]]
    assert found.boxes.tolist() == [[[-4, 0, 8, 8], [-4, 0, 8, 8], [0, 0, 0, 0]]]


@in_modes()
@pytest.mark.parametrize(("threshold", "right"), [(0.5, 17), (0.7, 18.4), (0.85, 20), (1, 20)])
def test_a_kept_box_moves_to_the_mean_of_the_near_candidates_of_its_class(mode, threshold, right):
    rights = [20, 16, 12.8, 19, np.nan]  # With the first, IoUs of 0.8, 0.64 and 0.95.
    scores = [[0.9, 0], [0.6, 0], [0.5, 0], [0, 0.4], [0.9, 0]]
    tensors = {
        "anchors": np.float32([[0, 0, x, 10] for x in rights]),
        "deltas": np.zeros((1, 5, 4), np.float32),
        "logits": np.log(np.float32([[[1 - sum(row), *row] for row in scores]]) + 1e-20),
    }
    found = run(mode, "decode_detections", tensors, max_outputs=3, voting_threshold=threshold)
    assert found.labels.tolist() == [[0, 1, -1]]
    assert_close(found.scores, [[0.9, 0.4, 0]], 1e-6)
    assert_close(found.boxes, [[[0, 0, right, 10], [0, 0, 19, 10], [0, 0, 0, 0]]], 1e-6)


@in_modes()
@pytest.mark.parametrize(("batch", "num_anchors"), [(0, 5), (2, 0), (2, 40)])
def test_voting_changes_only_the_boxes_and_keeps_them_in_the_image(mode, batch, num_anchors):
    tensors = predictions("decode_detections", np.random.default_rng(0), batch, num_anchors)
    plain = run(mode, "decode_detections", tensors, **SMALL)
    voted = run(mode, "decode_detections", tensors, **SMALL, voting_threshold=0.1)
    np.testing.assert_equal(voted[1:], plain[1:])
    assert np.array_equal(voted.boxes, plain.boxes) == (batch * num_anchors == 0)
    assert (voted.boxes[..., 2:] <= tensors["image_size"][:, None, ::-1]).all()


def test_a_voting_threshold_out_of_range_is_refused():
    tensors = predictions("decode_detections", np.random.default_rng(0), 1, 5)
    with pytest.raises(ValueError, match="`voting_threshold` must be from 0 to 1, but it is 70"):
        detops.decode_detections(**tensors, voting_threshold=70)


def per_class_predictions(batch, num_anchors, activation):
    rng = np.random.default_rng(1)
    tensors = predictions("decode_detections", rng, batch, num_anchors)
    shape = batch, num_anchors, 3 if activation == "softmax" else 4, 4
    return tensors | {"deltas": rng.normal(0, 2, shape).astype(np.float32)}


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
@pytest.mark.parametrize("num_anchors", [0, 40])
@pytest.mark.sweep(but_every=5)
@in_modes()
def test_each_class_may_have_its_own_deltas(mode, activation, num_anchors):
    tensors = per_class_predictions(2, num_anchors, activation)
    assert_equals_reference(mode, "decode_detections", tensors, **SMALL, activation=activation)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_deltas_of_a_class_go_with_anchors_of_an_image(activation):
    tensors = per_class_predictions(2, 40, activation)
    options = SMALL | {"activation": activation, "score_threshold": 0.2}
    want = reference.decode_detections(**tensors, **options)
    tensors["anchors"] = np.stack([tensors["anchors"], 0 * tensors["anchors"]])
    got = detops.decode_detections(**tensors, **options)
    assert_close(got.boxes[0], want[0][0], 2e-6)
    assert got.counts.numpy().tolist() == [6, 0]


def test_sigmoid_scores_need_no_column_for_the_background():
    tensors = predictions("decode_detections", np.random.default_rng(0), 2, 40)
    tensors["logits"] = tensors["logits"][..., :1]
    assert_equals_reference(GRAPH, "decode_detections", tensors, **SMALL, activation="sigmoid")


@in_modes()
@pytest.mark.parametrize("num_anchors", [40, pytest.param(0, marks=pytest.mark.sweep)])
def test_soft_suppression_lowers_the_scores(mode, num_anchors):
    tensors = predictions("decode_detections", np.random.default_rng(0), 2, num_anchors)
    options = {"max_outputs": 45, "max_candidates": 50, "suppression": "soft", "sigma": 0.1}
    assert_equals_reference(mode, "decode_detections", tensors, **options)


@in_modes()
@pytest.mark.parametrize("sizes", [[30, 0, 8, 2], pytest.param([0, 0], marks=pytest.mark.sweep)])
def test_levels_are_cut_and_suppressed_apart(mode, sizes):
    tensors = predictions("generate_proposals", np.random.default_rng(0), 2, sum(sizes))
    options = {"max_outputs": 12, "max_candidates": 5, "iou_threshold": 0.1}
    assert_equals_reference(mode, "generate_proposals", tensors, **options, anchors_per_level=sizes)


@in_modes()
def test_levels_may_have_sizes_that_only_the_run_knows(mode):
    def propose(x):
        sizes = [tf.shape(x[level])[1] for level in ("fine", "coarse")]
        scores = tf.concat([x["fine"], x["coarse"]], 1)
        deltas = tf.zeros((1, 3, 4))
        return detops.generate_proposals(
            [[0, 0, 8, 8]] * 3, deltas, scores, (16, 16), anchors_per_level=sizes, max_outputs=3
        )

    found = mode.run(propose, {"fine": np.float32([[1, 2]]), "coarse": np.float32([[3]])})
    assert found.scores.tolist() == [[3, 2, 0]]
