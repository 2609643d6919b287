"""The loss of a head's anchors: SSD's, with hard-negative mining."""

import tensorflow as tf

from detops import ops
from detops.boxes import encode_boxes
from detops.boxes.geometry import sides
from detops.boxes.selection import take
from detops.losses import multibox_loss
from detops.models.heads import AnchorHead


def anchor_loss(
    head: AnchorHead, deltas: tf.Tensor, logits: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor
) -> tf.Tensor:
    """Each image's share of the loss of a head's predictions; label -1 pads."""
    targets = anchor_targets(head, logits, boxes, labels)
    return tf.reduce_sum(multibox_loss(targets, deltas, logits, per_anchor=True), axis=1)


def anchor_targets(
    head: AnchorHead, logits: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor
) -> ops.Targets:
    """Matches boxes as if none were thinner than a cell, so that none falls between anchors."""
    anchors, cell = head.anchors(), max(head.levels[0].stride)
    targets = ops.multibox_target(
        _at_least(anchors, cell),
        _at_least(boxes, cell),
        labels,
        logits,
        negative_mining_ratio=3,
        minimum_negative_samples=8,
    )
    matched = _at_least(take(boxes, targets.matches), 0.5)  # A side of 0 has no logarithm.
    return targets._replace(boxes=encode_boxes(anchors, matched))


def _at_least(boxes: tf.Tensor, side: float) -> tf.Tensor:
    margin = tf.maximum(side - sides(boxes), 0) / 2
    return boxes + tf.concat([-margin, margin], -1)
