import numpy as np
import pytest
import tensorflow as tf

import detops
from detops.models import SSD, ResNet
from detops.models.assignment import IOU_POWER, LEAST_QUALITY, POSITIVES, RADIUS, assign
from detops.models.heads import Level

LEVELS = [Level((6, 8), (8.0, 8.0), ((10, 10), (20, 14))), Level((3, 4), (16.0, 16.0), ((30, 30),))]
ANCHORS = np.concatenate([detops.anchors(*level) for level in LEVELS])


def by_definition(predicted, log_odds, boxes, labels):
    """Task-aligned assignment for one image, over all pairs of a box and an anchor."""
    strides = np.repeat([8, 16], [96, 12])[:, None]
    at = (ANCHORS[:, :2] + ANCHORS[:, 2:]) / 2
    ious = detops.box_iou(boxes, predicted).numpy()
    alignment = np.zeros_like(ious)
    for row, (box, label) in enumerate(zip(boxes, labels, strict=True)):
        near = np.abs(at // strides - (box[:2] + box[2:]) / 2 // strides) <= RADIUS
        inside = (near & (at >= box[:2]) & (at <= box[2:])).all(1) & (label >= 0)
        metric = inside * ious[row] ** IOU_POWER / (1 + np.exp(-log_odds[:, label]))
        alignment[row] = metric * (metric >= np.sort(metric)[-POSITIVES])
    ious *= alignment > 0
    alignment *= ious == ious.max(0)
    ious *= alignment > 0
    quality = alignment / (alignment.max(1, keepdims=True) + 1e-30) * ious.max(1, keepdims=True)
    return np.where(ious.any(0), ious.argmax(0), -1), quality.max(0)


def test_the_assignment_follows_its_definition():
    random = np.random.default_rng(0)
    corners = random.uniform(0, 30, (3, 5, 2))
    boxes = np.float32(np.dstack([corners, corners + random.uniform(9, 40, corners.shape)]))
    labels = random.integers(-1, 3, (3, 5), np.int32)
    predicted = np.float32(ANCHORS + random.normal(0, 2, (3, *ANCHORS.shape)))
    log_odds = np.float32(random.normal(0, 1, (3, len(ANCHORS), 3)))
    found = assign(LEVELS, *map(tf.constant, (ANCHORS, predicted, log_odds, boxes, labels)))

    claims = detops.multibox_target(ANCHORS, boxes, labels, overlap_threshold=0).matches.numpy()
    for image, claimed in enumerate(claims):
        matches, quality = by_definition(
            predicted[image], log_odds[image], boxes[image], labels[image]
        )
        assert (matches >= 0).sum() > 10
        fit = detops.box_iou(boxes[image], predicted[image]).numpy()[claimed, range(len(ANCHORS))]
        quality = np.where(claimed >= 0, np.maximum(fit, LEAST_QUALITY), quality)
        np.testing.assert_array_equal(
            found.matches[image], np.where(claimed >= 0, claimed, matches)
        )
        np.testing.assert_allclose(found.quality[image], quality, atol=1e-5)


@pytest.mark.parametrize("size", [(76, 3), (1, 1)])
def test_a_box_between_anchors_is_learned(size):
    model = SSD(
        ["pole"], image_size=96, anchor_sizes=[size], backbone=ResNet(10, stages=2, width=2)
    )
    images, anchors = tf.zeros((8, 96, 96, 3)), model.head.anchors()
    boxes = tf.constant([[[x, 10, x + size[1], 10 + size[0]]] for x in range(40, 48)], tf.float32)
    labels = tf.zeros((8, 1), tf.int32)
    predicted, log_odds = tf.stack([anchors] * 8), tf.zeros((8, len(anchors), 1))
    quality = assign(model.head.levels, anchors, predicted, log_odds, boxes, labels).quality
    assert np.all(np.max(quality, axis=1) >= np.float32(LEAST_QUALITY))
    with_box, without = (
        model._detection_loss(model._features(images, False), boxes, x)
        for x in (labels, labels - 1)
    )
    assert np.all(with_box != without)
