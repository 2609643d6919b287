"""Non-maximum suppression: plain, rotated and soft."""

from __future__ import annotations

import math
from typing import Any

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
        boxes: `(batch, boxes, 4)`, each `(x1, y1, x2, y2)`, with the corners in either order.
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
    indices, counts = raw_op(
        "Nms",
        iou_threshold=arguments.number("iou_threshold", iou_threshold),
        **_shared_arguments(boxes, 4, scores, labels, max_outputs, score_threshold),
    )
    return indices, counts


@op_function
def rotated_nms(
    boxes: TensorLike,
    scores: TensorLike,
    max_outputs: int,
    *,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    labels: TensorLike | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Does what `nms` does for rotated boxes, with the overlaps of `rotated_box_iou`.

    Args:
        boxes: `(batch, boxes, 5)`, each `(cx, cy, width, height, clockwise radians)`.
        scores: `(batch, boxes)`.
        max_outputs: The most boxes to keep for an image.
        iou_threshold: A box is dropped if its IoU with a kept one is above this.
        score_threshold: Only scores above this take part, so -inf marks padding.
        labels: Optional integers `(batch, boxes)`. Boxes of different labels never interact.

    Returns:
        Int32 `indices`, `(batch, max_outputs)`, best first and padded with -1; and int32 `counts`,
        `(batch,)`.

    Example:

    >>> boxes = [[[0, 0, 9, 2, 0.7], [0, 0, 9, 2, 0.8], [0, 0, 9, 2, -0.8]]]
    >>> indices, counts = rotated_nms(boxes, [[0.8, 0.9, 0.3]], 3)
    >>> indices.numpy().tolist(), counts.numpy().tolist()
    ([[1, 2, -1]], [2])
    """
    indices, counts = raw_op(
        "RotatedNms",
        iou_threshold=arguments.number("iou_threshold", iou_threshold),
        **_shared_arguments(boxes, 5, scores, labels, max_outputs, score_threshold),
    )
    return indices, counts


@op_function
def soft_nms(
    boxes: TensorLike,
    scores: TensorLike,
    max_outputs: int,
    *,
    sigma: float = 0.5,
    score_threshold: float = 0.001,
    labels: TensorLike | None = None,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Keeps the best boxes of each image, lowering the scores of those that overlap a better one.

    It repeatedly keeps the box of highest score, and multiplies the other scores by
    `exp(-iou**2 / sigma)` (Bodla et al., 2017). Equal scores go to the lower index. A box whose
    score is NaN, or whose corners are not finite, is dropped. No gradient flows back.

    Args:
        boxes: `(batch, boxes, 4)`, each `(x1, y1, x2, y2)`, with the corners in either order.
        scores: `(batch, boxes)` probabilities. Decay would raise a negative logit.
        max_outputs: The most boxes to keep for an image.
        sigma: The paper's, which is twice TensorFlow's `soft_nms_sigma`. Less is stricter.
        score_threshold: A box is dropped once its score is not above this.
        labels: Optional integers `(batch, boxes)`. Boxes of different labels never interact.

    Returns:
        Int32 `indices`, `(batch, max_outputs)`, best first and padded with -1; their decayed
        `scores`, padded with 0; and int32 `counts`, `(batch,)`.

    Example:

    >>> boxes = [[[0, 0, 10, 10], [0, 0, 10, 5], [20, 20, 30, 30]]]
    >>> indices, scores, counts = soft_nms(boxes, [[0.9, 0.8, 0.6]], 4)
    >>> indices.numpy().tolist(), [round(float(score), 3) for score in scores[0]]
    ([[0, 2, 1, -1]], [0.9, 0.6, 0.485, 0.0])
    """
    indices, kept_scores, counts = raw_op(
        "SoftNms",
        sigma=arguments.number("sigma", sigma),
        **_shared_arguments(boxes, 4, scores, labels, max_outputs, score_threshold),
    )
    return indices, kept_scores, counts


def _shared_arguments(
    boxes: TensorLike,
    coordinates: int,
    scores: TensorLike,
    labels: TensorLike | None,
    max_outputs: int,
    score_threshold: float,
) -> dict[str, Any]:
    refuse_autocast(boxes=boxes)
    boxes = arguments.coordinates("boxes", boxes, tf.float32)
    boxes = arguments.with_rank("boxes", boxes, 3, f"(batch, boxes, {coordinates})")
    scores = arguments.coordinates("scores", scores)
    if labels is None:
        labels = arguments.absent(2, tf.int32)
    else:
        labels = arguments.with_rank(
            "labels", arguments.indices("labels", labels), 2, "(batch, boxes)"
        )
        # The raw op would take an empty last axis for no labels.
        if not arguments.agree(labels, boxes, axes=2):
            raise ArgumentValueError(
                f"`labels` must have shape (batch, boxes) = {boxes.shape[:2]}, "
                f"but its shape is {labels.shape}."
            )
    return {
        "boxes": boxes,
        "scores": arguments.with_rank("scores", scores, 2, "(batch, boxes)"),
        "labels": labels,
        "max_outputs": arguments.integer("max_outputs", max_outputs),
        "score_threshold": arguments.number("score_threshold", score_threshold),
    }


tf.no_gradient("DetopsNms")
tf.no_gradient("DetopsRotatedNms")
tf.no_gradient("DetopsSoftNms")
