"""Soft NMS against TensorFlow's own."""

import numpy as np
import pytest
import tensorflow as tf

from tests.cases import samples
from tests.cases.calls import Reference, assert_results_close
from tests.ops.modes import EAGER


def tensorflows(boxes, scores, max_outputs, sigma=0.5, score_threshold=0.001, labels=None):
    """Each label of each image in turn, merged by score."""
    labels = np.zeros(scores.shape, int) if labels is None else labels
    indices, kept = np.full((len(boxes), max_outputs), -1), np.zeros((len(boxes), max_outputs))
    for image in range(len(boxes)):
        found = []
        for label in np.unique(labels[image]):
            (rows,) = np.nonzero(labels[image] == label)
            tensors = boxes[image, rows], scores[image, rows]
            chosen, decayed = tf.image.non_max_suppression_with_scores(
                *tensors, max_outputs, 1.0, score_threshold, soft_nms_sigma=sigma / 2
            )
            found += zip(-decayed.numpy(), rows[chosen.numpy()], strict=True)
        for slot, (negated, row) in enumerate(sorted(found)[:max_outputs]):
            indices[image, slot], kept[image, slot] = row, -negated
    return indices, kept, (indices >= 0).sum(1)


def crowd(**options):
    return samples.soft_suppression(**{"boxes": 200, "max_outputs": 120} | options)


def stacked(call):
    """Piles of equal boxes that do not touch other piles, with few scores, so that decays tie."""
    corners = np.round(9 * call["boxes"][..., :1]) + np.float32([0, 0, 1, 1])
    return call.replace(boxes=corners, scores=np.ceil(2 * call["scores"]) / 2)


def one_negative_score_each(call):
    """TensorFlow decays lazily, which misses that one negative score has overtaken another."""
    scores = call["scores"].copy()
    scores[:, 3], scores[:, 7] = -0.4, -0.6
    return call.replace(scores=scores, score_threshold=-0.5)


CALLS = {
    "plain": crowd(),
    "strict": crowd(sigma=0.02),
    "high_threshold": crowd(score_threshold=0.4),
    "flipped_corners": samples.flipped(crowd()),
    "labels": crowd(classes=4),
    "ties": stacked(crowd()),
    "boxes_without_area": crowd().with_entry("boxes", np.s_[:, ::4, ::2], 0.5),
    "negative_scores": one_negative_score_each(crowd(boxes=30)),
    "infinite_scores": crowd().with_entry("scores", np.s_[:, 5:8], [np.inf, -np.inf, np.inf]),
}


@pytest.mark.parametrize("implementation", [EAGER, Reference()], ids=["op", "reference"])
@samples.each(CALLS)
def test_gives_what_tensorflow_does(implementation, call):
    assert_results_close(implementation.forward(call), tensorflows(**call.arguments), 1e-5)
