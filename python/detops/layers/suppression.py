"""Non-maximum suppression: plain, rotated and soft."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from detops import ops
from detops.arguments import integer, number_in
from detops.layers.base import OpLayer, optional_number, positive_number, serializable

Kept: TypeAlias = tuple[tf.Tensor, tf.Tensor]
"""Indices and counts."""


class HardSuppressionLayer(OpLayer):
    """The arguments of the layers in which a kept box drops those that it overlaps."""

    OPTIONS = ("max_outputs", "iou_threshold", "score_threshold")

    def __init__(
        self,
        max_outputs: int,
        *,
        iou_threshold: float = 0.5,
        score_threshold: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_outputs = integer("max_outputs", max_outputs, minimum=0)
        self.iou_threshold = number_in("iou_threshold", iou_threshold, 0, 1)
        self.score_threshold = optional_number("score_threshold", score_threshold)

    def _suppress(
        self, op: Callable[..., Kept], boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor | None
    ) -> Kept:
        self._refuse_half(boxes=boxes)
        return op(boxes, scores, labels=labels, **_unbounded(self._options()))


@serializable
class NonMaxSuppression(HardSuppressionLayer):
    """Keeps the best of each cluster of overlapping boxes; see `detops.nms`.

    Args:
        max_outputs: Columns of the result.
        iou_threshold: A box suppresses those that it overlaps by more.
        score_threshold: A box needs a score above this; None sets no bound.

    Call arguments:
        boxes: `(batch, num_boxes, 4)`, with the corners in either order.
        scores: `(batch, num_boxes)`.
        labels: Optional `(batch, num_boxes)`. Boxes suppress only within their label.

    Returns:
        int32 `(batch, max_outputs)` indices, best first and padded with -1, and
        `(batch,)` counts.

    Example:

    >>> boxes = tf.constant([[[0.0, 0.0, 4.0, 4.0], [0.0, 0.0, 4.0, 3.0]]])
    >>> indices, counts = NonMaxSuppression(2)(boxes, tf.constant([[0.2, 0.9]]))
    >>> indices.numpy().tolist(), counts.numpy().tolist()
    ([[1, -1]], [1])
    """

    def call(self, boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor | None = None) -> Kept:
        return self._suppress(ops.nms, boxes, scores, labels)


@serializable
class RotatedNonMaxSuppression(HardSuppressionLayer):
    """Keeps the best of each cluster of rotated boxes; see `detops.rotated_nms`.

    Its arguments and results are those of `NonMaxSuppression`, but `boxes` is
    `(batch, num_boxes, 5)`, each `(cx, cy, width, height, clockwise radians)`.

    Example:

    >>> boxes = tf.constant([[[0, 0, 9, 2, 0.7], [0, 0, 9, 2, 0.8], [0, 0, 9, 2, -0.8]]])
    >>> indices, counts = RotatedNonMaxSuppression(3)(boxes, tf.constant([[0.8, 0.9, 0.3]]))
    >>> indices.numpy().tolist(), counts.numpy().tolist()
    ([[1, 2, -1]], [2])
    """

    def call(self, boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor | None = None) -> Kept:
        return self._suppress(ops.rotated_nms, boxes, scores, labels)


@serializable
class SoftNonMaxSuppression(OpLayer):
    """Lowers the scores of boxes that overlap a better one; see `detops.soft_nms`.

    Args:
        max_outputs: Columns of the result.
        sigma: A kept box multiplies the other scores by `exp(-iou**2 / sigma)`.
        score_threshold: A box is dropped once its score is not above this; None sets no bound.

    Call arguments:
        boxes: `(batch, num_boxes, 4)`.
        scores: `(batch, num_boxes)` probabilities.
        labels: Optional `(batch, num_boxes)`. Boxes lower scores only within their label.

    Returns:
        int32 `(batch, max_outputs)` indices, best first and padded with -1; their lowered scores,
        padded with 0 and never in half precision; and `(batch,)` counts.

    Example:

    >>> boxes = tf.constant([[[0.0, 0.0, 4.0, 4.0], [0.0, 0.0, 4.0, 2.0]]])
    >>> indices, scores, counts = SoftNonMaxSuppression(3)(boxes, tf.constant([[0.8, 0.9]]))
    >>> indices.numpy().tolist(), [round(float(score), 3) for score in scores[0]]
    ([[1, 0, -1]], [0.9, 0.485, 0.0])
    """

    OPTIONS = ("max_outputs", "sigma", "score_threshold")

    def __init__(
        self,
        max_outputs: int,
        *,
        sigma: float = 0.5,
        score_threshold: float | None = 0.001,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_outputs = integer("max_outputs", max_outputs, minimum=0)
        self.sigma = positive_number("sigma", sigma)
        self.score_threshold = optional_number("score_threshold", score_threshold)

    def call(
        self, boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        self._refuse_half(boxes=boxes)
        return ops.soft_nms(boxes, scores, labels=labels, **_unbounded(self._options()))


def _unbounded(options: dict[str, Any]) -> dict[str, Any]:
    """A `score_threshold` of None stands for the op's -inf, which JSON cannot hold."""
    return {name: -math.inf if value is None else value for name, value in options.items()}
