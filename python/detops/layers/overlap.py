"""The overlap of rotated boxes."""

import tensorflow as tf

from detops import ops
from detops.layers.base import OpLayer, serializable


@serializable
class RotatedBoxIoU(OpLayer):
    """Computes the IoU of every pair of rotated boxes; see `detops.rotated_box_iou`.

    Call arguments:
        boxes1: `(batch, n, 5)`, each `(cx, cy, width, height, clockwise radians)`.
        boxes2: `(batch, m, 5)`. The leading axes broadcast, so either may lack the batch.

    Returns:
        `(batch, n, m)`, never in half precision, and without a gradient.

    Example:

    >>> wide, square = tf.constant([[[0.0, 0, 4, 2, 0]]]), tf.constant([[[1.0, 0, 2, 2, 0]]])
    >>> RotatedBoxIoU()(wide, square).numpy().tolist()
    [[[0.5]]]
    """

    def call(self, boxes1: tf.Tensor, boxes2: tf.Tensor) -> tf.Tensor:
        self._refuse_half(boxes1=boxes1, boxes2=boxes2)
        return ops.rotated_box_iou(boxes1, boxes2)
