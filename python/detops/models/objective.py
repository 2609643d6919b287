"""The detectors' loss: the quality focal loss on the scores, and the GIoU loss on the boxes."""

import tensorflow as tf

from detops.boxes import decode_boxes
from detops.boxes.overlap import paired_iou
from detops.boxes.selection import take
from detops.losses import focal_loss, iou_loss, replica_divisor
from detops.models.assignment import Assignment, assign
from detops.models.heads import AnchorHead

BOX_WEIGHT = 2.0  # as in GFL and TOOD


def anchor_loss(
    head: AnchorHead, deltas: tf.Tensor, logits: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor
) -> tf.Tensor:
    """Each image's share of the loss of a head's predictions; label -1 pads."""
    anchors = head.anchors()
    predicted, log_odds = decode_boxes(anchors, deltas), _log_odds(logits)
    assignment = assign(head.levels, anchors, predicted, log_odds, boxes, labels)
    return tf.reduce_sum(_shares(assignment, predicted, log_odds, boxes, labels), axis=1)


def region_losses(
    regions: tf.Tensor,
    matches: tf.Tensor,
    deltas: tf.Tensor,
    logits: tf.Tensor,
    boxes: tf.Tensor,
    labels: tf.Tensor,
) -> tf.Tensor:
    """Each region's share of the loss. A matched one learns to score its box's IoU."""
    predicted = decode_boxes(regions, deltas)
    quality = tf.stop_gradient(paired_iou(predicted, take(boxes, matches)))
    return _shares(Assignment(matches, quality), predicted, _log_odds(logits), boxes, labels)


def _shares(
    assignment: Assignment,
    predicted: tf.Tensor,
    log_odds: tf.Tensor,
    boxes: tf.Tensor,
    labels: tf.Tensor,
) -> tf.Tensor:
    matches, quality = assignment
    targets = tf.one_hot(take(labels, matches, fill=-1), log_odds.shape[-1]) * quality[..., None]
    losses = tf.reduce_sum(focal_loss(targets, log_odds), -1)
    losses += BOX_WEIGHT * quality * iou_loss(take(boxes, matches), predicted)
    return losses / replica_divisor(quality)


def _log_odds(logits: tf.Tensor) -> tf.Tensor:
    """Each class against the background. Its sigmoid is the softmax, where one class stands out."""
    return logits[..., 1:] - logits[..., :1]
