"""Non-maximum suppression."""

from typing import Any

import tensorflow as tf

from detops import ops
from detops.arguments import integer, number_in
from detops.layers.base import OpLayer, optional_number, serializable


@serializable
class NonMaxSuppression(OpLayer):
    """Keeps the best of each cluster of overlapping boxes; see `detops.nms`.

    Args:
        max_outputs: Columns of the result.
        iou_threshold: A box suppresses those that it overlaps by more.
        score_threshold: A box needs a score above this; None sets no bound.

    Call arguments:
        boxes: `(batch, num_boxes, 4)`.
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
        # None stands for the op's -inf, which JSON cannot hold.
        self.score_threshold = optional_number("score_threshold", score_threshold)

    def call(
        self, boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        self._refuse_half(boxes=boxes)
        options = {name: value for name, value in self._options().items() if value is not None}
        indices, counts = ops.nms(boxes, scores, labels=labels, **options)
        return indices, counts
