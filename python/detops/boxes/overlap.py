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
    return paired_iou(boxes1[..., :, None, :], boxes2[..., None, :, :])


@op_function
def generalized_box_iou(boxes1: TensorLike, boxes2: TensorLike) -> tf.Tensor:
    """Computes the generalised IoU of every pair of boxes (Rezatofighi et al., 2019).

    That is the IoU, less the share of the enclosing box that neither covers. It lies from -1 to 1,
    and still tells near from far among boxes that do not meet. A share of no area counts as 0.
    A side whose second corner lies before its first has length 0, at the first.

    Args:
        boxes1: `(..., n, 4)`, each `(x1, y1, x2, y2)`.
        boxes2: `(..., m, 4)`. The leading axes broadcast against those of `boxes1`.

    Returns:
        `(..., n, m)`, with gradients to both inputs.

    Example:

    >>> generalized_box_iou([[0, 0, 2, 1]], [[0, 0, 1, 1], [3, 0, 4, 1]]).numpy().tolist()
    [[0.5, -0.25]]
    """
    refuse_autocast(boxes1=boxes1, boxes2=boxes2)
    boxes1, boxes2 = real_tensors(boxes1=(boxes1, "..., n, 4"), boxes2=(boxes2, "..., m, 4"))
    first, second = _unflipped(boxes1)[..., :, None, :], _unflipped(boxes2)[..., None, :, :]

    def span(axis: int) -> tf.Tensor:
        near = tf.minimum(first[..., axis], second[..., axis])
        return tf.maximum(first[..., axis + 2], second[..., axis + 2]) - near

    intersection, union = intersection_and_union(first, second)
    enclosing = span(0) * span(1)
    return ratio(intersection, union) - ratio(enclosing - union, enclosing)


def _unflipped(boxes: tf.Tensor) -> tf.Tensor:
    near, far = boxes[..., :2], boxes[..., 2:]
    return tf.concat([near, tf.where(far < near, near, far)], -1)


def paired_iou(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """The IoU of each `(..., 4)` box with its counterpart."""
    return ratio(*intersection_and_union(first, second))


def intersection_and_union(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    # One axis at a time, since TensorFlow is slow to broadcast over a last axis of two.
    def shared(axis: int) -> tf.Tensor:
        near = tf.maximum(first[..., axis], second[..., axis])
        far = tf.minimum(first[..., axis + 2], second[..., axis + 2])
        return tf.maximum(far - near, 0)

    intersection = shared(0) * shared(1)
    return intersection, area(sides(first)) + area(sides(second)) - intersection


def ratio(part: tf.Tensor, whole: tf.Tensor) -> tf.Tensor:
    """An empty whole has an empty part, so any other divisor gives 0, and a finite gradient."""
    return part / tf.where(whole <= 0, tf.ones((), whole.dtype), whole)


def area(size: tf.Tensor) -> tf.Tensor:
    return size[..., 0] * size[..., 1]
