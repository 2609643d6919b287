"""The balanced samplers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import detops
from tests.ops.modes import COMPILED, EAGER, in_modes

IGNORED = detops.Targets(0, 0, -1, 0, -1)
OPTIONS = {"num_samples": 8, "positive_fraction": 0.3}


def targets_of(labels):
    """Every positive has a code and a match of its own."""
    labels = np.int32(labels)
    matches = np.where(labels > 0, np.arange(labels.shape[1], dtype=np.int32), -1)
    boxes = np.float32(matches[..., None] + 1) * np.float32([1, 2, 3, 4])
    return detops.Targets(boxes, np.float32(labels > 0), labels, np.float32(labels >= 0), matches)


def sample_both(mode, labels, seed=(1, 2)):
    def sample(x):
        proposals, seed = x.pop("proposals"), x.pop("seed")
        targets = detops.Targets(**x)
        return (
            detops.sample_anchors(targets, seed, **OPTIONS),
            detops.sample_proposals(proposals, targets, seed, **OPTIONS),
        )

    proposals = np.random.default_rng(0).random((*np.shape(labels), 4), np.float32)
    tensors = targets_of(labels)._asdict() | {"proposals": proposals, "seed": np.int32(seed)}
    return proposals, *mode.run(lambda x: sample(dict(x)), tensors)


@in_modes()
def test_positives_come_first_up_to_their_share_and_negatives_fill_the_rest(mode):
    # Each image's positives and negatives: those that it has, and those that are drawn.
    given = [(9, 9), (1, 15), (0, 20), (20, 0), (5, 3), (0, 0)]
    drawn = [(2, 6), (1, 7), (0, 8), (2, 0), (2, 3), (0, 0)]
    rng = np.random.default_rng(0)
    labels = [rng.permutation([3] * p + [0] * n + [-1] * (20 - p - n)) for p, n in given]
    proposals, anchors, sample = sample_both(mode, labels)

    assert sample.targets.labels.tolist() == [
        [3] * p + [0] * n + [-1] * (8 - p - n) for p, n in drawn
    ]
    for image, rows in enumerate(sample.indices):
        rows = rows[rows >= 0]
        assert len(set(rows)) == len(rows) == sum(drawn[image])
        np.testing.assert_equal(sample.boxes[image, : len(rows)], proposals[image, rows])
        assert not sample.boxes[image, len(rows) :].any()
        fields = zip(targets_of(labels), anchors, sample.targets, IGNORED, strict=True)
        for before, in_place, gathered, fill in fields:
            np.testing.assert_equal(in_place[image, rows], before[image, rows])
            np.testing.assert_equal(gathered[image, : len(rows)], before[image, rows])
            assert (np.delete(in_place[image], rows, 0) == fill).all()
            assert (gathered[image, len(rows) :] == fill).all()


@pytest.mark.sweep(but_every=3)
@in_modes()
@pytest.mark.parametrize("shape", [(2, 0), (0, 5)])
def test_an_empty_axis_gives_padding(mode, shape):
    _, anchors, sample = sample_both(mode, np.zeros(shape))
    assert anchors.labels.shape == shape
    np.testing.assert_array_equal(sample.indices, np.full((shape[0], 8), -1, np.int32), strict=True)


def test_the_draw_depends_on_the_seed_and_not_on_the_mode():
    labels = [[1] * 20 + [0] * 20]
    first = sample_both(EAGER, labels)[2].indices
    np.testing.assert_equal(sample_both(COMPILED, labels)[2].indices, first)
    assert (sample_both(EAGER, labels, seed=(1, 3))[2].indices != first).any()


def test_anchors_of_a_kind_are_equally_likely():
    seed = keras.random.SeedGenerator(0).next()
    sample = detops.sample_anchors(targets_of([[1, 0, 0] * 8] * 4000), seed, **OPTIONS)
    # Four standard deviations.
    want = [2 / 8, 6 / 16, 6 / 16] * 8
    np.testing.assert_allclose(np.mean(sample.label_weights, 0), want, atol=0.031)


def test_nan_weights_reach_the_sample():
    targets = targets_of([[0] * 9])._replace(label_weights=np.full((1, 9), np.nan))
    assert np.isnan(detops.sample_anchors(targets, (1, 2), **OPTIONS).label_weights).sum() == 8


def test_shapes_are_static_for_an_unknown_batch():
    def sample(proposals):
        targets = detops.match_boxes(proposals, proposals, tf.zeros(tf.shape(proposals)[:2]))
        second = detops.sample_proposals(proposals, targets, (1, 2), **OPTIONS)
        return detops.sample_anchors(targets, (1, 2)), second

    traced = tf.function(sample).get_concrete_function(tf.TensorSpec([None, 30, 4]))
    for rows, outputs in zip((30, 8), traced.structured_outputs, strict=True):
        assert {tuple(x.shape[:2]) for x in tf.nest.flatten(outputs)} == {(None, rows)}
