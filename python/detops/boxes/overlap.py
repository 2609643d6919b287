"""Intersection over union."""

import tensorflow as tf

from detops.arguments import TensorLike, op_function, real_tensors, refuse_autocast
from detops.boxes.geometry import sides


@op_function
def box_iou(boxes1: TensorLike, boxes2: TensorLike) -> tf.Tensor:
    """Computes the intersection over union of every pair of boxes.

    A pair without area, such as a point with itself, gives 0.

    Args:
        boxes1: `(..., n, 4)`, each `(x1, y1, x2, y2)`.
        boxes2: `(..., m, 4)`. The leading axes broadcast against those of `boxes1`.

    Returns:
        `(..., n, m)`, with gradients to both inputs.

    Example:

    >>> box_iou([[0, 0, 2, 2]], [[0, 0, 2, 1], [5, 5, 6, 6]]).numpy().tolist()
    [[0.5, 0.0]]
    """
    refuse_autocast(boxes1=boxes1, boxes2=boxes2)
    boxes1, boxes2 = real_tensors(boxes1=(boxes1, "..., n, 4"), boxes2=(boxes2, "..., m, 4"))
    first, second = boxes1[..., :, None, :], boxes2[..., None, :, :]

    near = tf.maximum(first[..., :2], second[..., :2])
    far = tf.minimum(first[..., 2:], second[..., 2:])
    intersection = _area(tf.maximum(far - near, 0))
    union = _area(sides(first)) + _area(sides(second)) - intersection
    # An empty union has an empty intersection, so any other divisor gives 0.
    return intersection / tf.where(union <= 0, tf.ones_like(union), union)


def _area(size: tf.Tensor) -> tf.Tensor:
    return size[..., 0] * size[..., 1]
