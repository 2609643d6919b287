"""A detector's last step."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from detops.arguments import (
    ArgumentValueError,
    TensorLike,
    number_in,
    op_function,
    real_tensors,
    refuse_autocast,
)
from detops.boxes.coding import decode_boxes
from detops.boxes.selection import best_candidates, clip_boxes, is_usable, take
from detops.boxes.voting import vote
from detops.ops import nms
from detops.ops.targets import SSD_VARIANCES


class Detections(NamedTuple):
    """Each image's detections, best first, then padding.

    Attributes:
        boxes: `(batch, max_outputs, 4)`, padded with zeros.
        scores: `(batch, max_outputs)` probabilities, padded with zeros.
        labels: int32 `(batch, max_outputs)` classes from 0, padded with -1.
        counts: int32 `(batch,)`, the number of rows before the padding.
    """

    boxes: tf.Tensor
    scores: tf.Tensor
    labels: tf.Tensor
    counts: tf.Tensor


@op_function
def decode_detections(
    anchors: TensorLike,
    deltas: TensorLike,
    logits: TensorLike,
    image_size: TensorLike | None = None,
    *,
    max_outputs: int = 100,
    max_candidates: int | None = 2000,
    score_threshold: float = 0.01,
    iou_threshold: float = 0.45,
    voting_threshold: float | None = None,
    variances: Sequence[float] = SSD_VARIANCES,
) -> Detections:
    """Turns the predictions that `multibox_loss` trains into labelled boxes, as SSD does.

    Every pair of an anchor and a class is a candidate, scored by its softmax
    probability. The best candidates go through non-maximum suppression, class by class.
    Boxes that are not finite or have no area are dropped, so the padding rows of
    `generate_proposals` are harmless as `anchors`. Ties go to the lowest anchor, then
    the lowest class.

    Args:
        anchors: `(num_anchors, 4)` or `(batch, num_anchors, 4)`.
        deltas: `(batch, num_anchors, 4)`, as `decode_boxes` takes them.
        logits: `(batch, num_anchors, 1 + num_classes)`; the first is the background.
        image_size: `(height, width)`, or `(batch, 2)` of them, to clip the boxes to.
        max_outputs: Rows in the result.
        max_candidates: How many candidates per image enter suppression; None for all.
        score_threshold: A candidate needs a probability above this.
        iou_threshold: A box suppresses those of its class that it overlaps by more.
        voting_threshold: If given, a kept box moves to the mean, weighted by score, of its class's
            boxes that it overlaps by more, even those under `score_threshold`. That places it more
            exactly, at a cost in proportion to `max_outputs * max_candidates`.
        variances: The four divisors that the deltas were encoded with.

    Returns:
        `Detections(boxes, scores, labels, counts)`.

    Example:

    >>> priors = [[0, 0, 10, 10], [1, 0, 11, 10]]
    >>> logits = [[[0.0, -9.0, 2.0], [0.0, -9.0, 3.0]]]
    >>> found = decode_detections(priors, tf.zeros((1, 2, 4)), logits, max_outputs=2)
    >>> found.boxes.numpy().tolist(), found.labels.numpy().tolist()
    ([[[1.0, 0.0, 11.0, 10.0], [0.0, 0.0, 0.0, 0.0]]], [[1, -1]])
    """
    refuse_autocast(anchors=anchors)
    deltas, logits, anchors = real_tensors(
        deltas=(deltas, "batch, num_anchors, 4"),
        logits=(logits, "batch, num_anchors, 1 + num_classes"),
        anchors=(anchors, "[batch], num_anchors, 4"),
    )
    if logits.shape[-1] in (0, 1):
        raise ArgumentValueError(
            "`logits` needs a column for the background and one per class, "
            f"but its shape is {logits.shape}."
        )

    boxes = decode_boxes(anchors, deltas, variances=variances)
    if image_size is not None:
        boxes = clip_boxes(boxes, image_size)
    probabilities = tf.nn.softmax(logits)[..., 1:]
    batch, num_anchors, num_classes = tf.unstack(tf.shape(probabilities), 3)

    scores, pairs = best_candidates(
        tf.reshape(probabilities, [batch, num_anchors * num_classes]),
        tf.repeat(is_usable(boxes), num_classes, axis=1),
        max_candidates,
    )
    boxes, labels = take(boxes, pairs // num_classes), pairs % num_classes
    kept, counts = nms(
        boxes,
        scores,
        max_outputs,
        iou_threshold=iou_threshold,
        score_threshold=score_threshold,
        labels=labels,
    )
    if voting_threshold is None:
        boxes = take(boxes, kept)
    else:
        threshold = number_in("voting_threshold", voting_threshold, 0, 1)
        boxes = vote(boxes, scores, labels, kept, threshold)
        if image_size is not None:  # A mean may be rounded past the edge.
            boxes = clip_boxes(boxes, image_size)
    return Detections(boxes, take(scores, kept), take(labels, kept, fill=-1), counts)
