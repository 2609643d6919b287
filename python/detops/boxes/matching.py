"""Matching by overlap, with a band of ignored anchors between the positives and the negatives."""

import math
from collections.abc import Sequence

import tensorflow as tf

from detops.arguments import (
    ArgumentValueError,
    TensorLike,
    flag,
    number_in,
    op_function,
    real_tensors,
    refuse_autocast,
)
from detops.boxes.coding import encode_boxes
from detops.boxes.overlap import box_iou
from detops.boxes.selection import is_usable, take
from detops.boxes.truths import invalid_truths, padded_truths
from detops.ops.targets import SSD_VARIANCES, Targets


@op_function
def match_boxes(
    anchors: TensorLike,
    boxes: TensorLike,
    labels: TensorLike,
    *,
    positive_threshold: float = 0.5,
    negative_threshold: float | None = None,
    allow_low_quality: bool = False,
    variances: Sequence[float] = SSD_VARIANCES,
) -> Targets:
    """Gives each anchor or proposal the true box that it overlaps most, as Faster R-CNN does.

    An anchor is positive, background or ignored according to that IoU. Ties go to the lowest truth,
    and an IoU of 0 is never a match. An anchor that has no area or is not finite, such as a padding
    row of `generate_proposals`, is ignored. No gradient flows back.

    A label below -1, or a real truth that is not finite, raises InvalidArgumentError. Under XLA,
    where nothing can raise, it makes the weights of its image NaN.

    Args:
        anchors: `(num_anchors, 4)` or `(batch, num_anchors, 4)`, each `(x1, y1, x2, y2)`.
        boxes: The truths, `(batch, truths, 4)`, dense or ragged.
        labels: Their classes from 0, `(batch, truths)`; -1 marks a padding row.
        positive_threshold: The least IoU of a positive.
        negative_threshold: An anchor whose IoU is below this is background. None takes
            `positive_threshold`, which leaves no band.
        allow_low_quality: If True, the anchors that overlap a truth most, ties included, are
            positive whatever their IoU. Each still takes the truth that it overlaps most.
        variances: Four divisors of the box deltas.

    Returns:
        `Targets` whose labels are the class + 1, 0 for the background, or -1 where ignored.

    Example:

    >>> anchors = [[0, 0, 8, 10], [0, 0, 5, 10], [0, 0, 2, 10], [0, 0, 0, 0]]
    >>> truth = [[[0, 0, 10, 10]]], [[4]]
    >>> targets = match_boxes(anchors, *truth, positive_threshold=0.7, negative_threshold=0.3)
    >>> targets.labels.numpy().tolist(), targets.label_weights.numpy().tolist()
    ([[5, -1, 0, -1]], [[1.0, 0.0, 1.0, 0.0]])
    """
    positive_threshold, negative_threshold = iou_band(positive_threshold, negative_threshold)
    refuse_autocast(anchors=anchors, boxes=boxes)
    boxes, labels = padded_truths(boxes, labels)
    boxes, anchors = real_tensors(
        boxes=(boxes, "batch, truths, 4"), anchors=(anchors, "[batch], num_anchors, 4")
    )
    boxes, anchors = tf.stop_gradient(boxes), tf.stop_gradient(anchors)
    invalid = invalid_truths("match_boxes", boxes, labels)

    # Boxes of zeros overlap nothing. One more goes first, so that an IoU of 0 gives the match -1.
    usable = is_usable(anchors)
    anchors = tf.where(usable[..., None], anchors, 0)
    boxes = tf.where(((labels >= 0) & ~invalid)[..., None], boxes, 0)
    iou = box_iou(tf.pad(boxes, [[0, 0], [1, 0], [0, 0]]), anchors)
    best_iou, best_truth = tf.reduce_max(iou, 1), tf.argmax(iou, 1, tf.int32) - 1

    positive = best_iou >= positive_threshold
    if flag("allow_low_quality", allow_low_quality):
        is_best_anchor = (iou == tf.reduce_max(iou, 2, keepdims=True)) & (iou > 0)
        positive |= tf.reduce_any(is_best_anchor, 1)
    positive &= best_truth >= 0
    counted = positive | (usable & (best_iou < negative_threshold))

    matches = tf.where(positive, best_truth, -1)
    spoiled = tf.reduce_any(invalid, 1, keepdims=True)
    nan = tf.constant(math.nan, boxes.dtype)
    return Targets(
        boxes=encode_boxes(anchors, take(boxes, matches), variances=variances),
        box_weights=tf.where(spoiled, nan, tf.cast(positive, boxes.dtype)),
        labels=tf.where(counted, take(labels + 1, matches), -1),
        label_weights=tf.where(spoiled, nan, tf.cast(counted, boxes.dtype)),
        matches=matches,
    )


def iou_band(positive_threshold: float, negative_threshold: float | None) -> tuple[float, float]:
    """Checks the two thresholds of `match_boxes`, and returns them in the same order."""
    positive = number_in("positive_threshold", positive_threshold, 0, 1)
    if negative_threshold is None:
        return positive, positive
    negative = number_in("negative_threshold", negative_threshold, 0, 1)
    if negative > positive:
        raise ArgumentValueError(
            f"`negative_threshold` must not be above `positive_threshold`, {positive}, "
            f"but it is {negative}."
        )
    return positive, negative
