"""Non-maximum suppression."""

from __future__ import annotations

import math

import tensorflow as tf

from detops import arguments
from detops._library import raw_op
from detops.arguments import ArgumentValueError, TensorLike, op_function, refuse_autocast


@op_function
def nms(
    boxes: TensorLike,
    scores: TensorLike,
    max_outputs: int,
    *,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    labels: TensorLike | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Keeps the best boxes of each image, dropping those that overlap a better one.

    Equal scores go to the lower index, on every device. A box whose score is NaN, or whose corners
    are not finite, is dropped and suppresses nothing.

    Args:
        boxes: `(batch, boxes, 4)`, each `(x1, y1, x2, y2)`.
        scores: `(batch, boxes)`.
        max_outputs: The most boxes to keep for an image.
        iou_threshold: A box is dropped if its IoU with a kept one is above this.
        score_threshold: Only scores above this take part, so -inf marks padding.
        labels: Optional integers `(batch, boxes)`. Boxes of different labels never interact.

    Returns:
        Int32 `indices`, `(batch, max_outputs)`, best first and padded with -1; and int32 `counts`,
        `(batch,)`.

    Example:

    >>> boxes = [[[0, 0, 10, 10], [1, 0, 10, 10], [20, 20, 30, 30]]]
    >>> indices, counts = nms(boxes, [[0.8, 0.9, 0.3]], 3)
    >>> indices.numpy().tolist(), counts.numpy().tolist()
    ([[1, 2, -1]], [2])
    """
    refuse_autocast(boxes=boxes)
    boxes = arguments.coordinates("boxes", boxes, tf.float32)
    boxes = arguments.with_rank("boxes", boxes, 3, "(batch, boxes, 4)")
    if labels is None:
        labels = arguments.absent(2, tf.int32)
    else:
        labels = arguments.with_rank(
            "labels", arguments.indices("labels", labels), 2, "(batch, boxes)"
        )
        # The raw op would take an empty last axis for no labels.
        if not labels.shape.is_compatible_with(boxes.shape[:2]):
            raise ArgumentValueError(
                f"`labels` must have shape (batch, boxes) = {boxes.shape[:2]}, "
                f"but its shape is {labels.shape}."
            )
    indices, counts = raw_op(
        "Nms",
        boxes=boxes,
        scores=arguments.with_rank(
            "scores", arguments.coordinates("scores", scores), 2, "(batch, boxes)"
        ),
        labels=labels,
        max_outputs=arguments.integer("max_outputs", max_outputs),
        iou_threshold=arguments.number("iou_threshold", iou_threshold),
        score_threshold=arguments.number("score_threshold", score_threshold),
    )
    return indices, counts


tf.no_gradient("DetopsNms")
