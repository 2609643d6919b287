"""Boxes as deltas from anchors, and back."""

import math
from collections.abc import Sequence

import tensorflow as tf

from detops import arguments
from detops.arguments import TensorLike, number_in, op_function, real_tensors, refuse_autocast
from detops.boxes.geometry import centres, sides
from detops.ops.targets import SSD_VARIANCES


@op_function
def encode_boxes(
    anchors: TensorLike, boxes: TensorLike, *, variances: Sequence[float] = SSD_VARIANCES
) -> tf.Tensor:
    """Computes the deltas that move each anchor onto its box, as `multibox_target` does.

    The deltas are the centre's shift in anchor sizes and the logarithm of the sizes'
    ratio, divided by `variances`. A box or anchor without area, such as a padding row,
    gives zeros.

    Args:
        anchors: `(..., 4)`, each `(x1, y1, x2, y2)`.
        boxes: `(..., 4)`, broadcast against `anchors`. For the table that
            `target_assign` takes, pass `boxes[:, :, None]`.
        variances: Four positive divisors.

    Returns:
        `(..., 4)`, each `(dx, dy, dw, dh)`.

    Example:

    >>> encode_boxes([0, 0, 10, 10], [5, 0, 15, 10]).numpy().tolist()
    [5.0, 0.0, 0.0, 0.0]
    """
    refuse_autocast(anchors=anchors, boxes=boxes)
    anchors, boxes = real_tensors(anchors=(anchors, "..., 4"), boxes=(boxes, "..., 4"))
    anchor_size, box_size = sides(anchors), sides(boxes)
    empty = tf.reduce_any((anchor_size <= 0) | (box_size <= 0), axis=-1, keepdims=True)
    # Masking only the result would still leave NaN in the gradient.
    one = tf.ones((), anchors.dtype)
    anchor_size, box_size = tf.where(empty, one, anchor_size), tf.where(empty, one, box_size)

    shift = (centres(boxes) - centres(anchors)) / anchor_size
    deltas = tf.concat([shift, tf.math.log(box_size / anchor_size)], axis=-1)
    deltas /= tf.constant(arguments.variances(variances), deltas.dtype)
    return tf.where(empty, tf.zeros_like(deltas), deltas)


@op_function
def decode_boxes(
    anchors: TensorLike,
    deltas: TensorLike,
    *,
    variances: Sequence[float] = SSD_VARIANCES,
    max_growth: float = 1000 / 16,
) -> tf.Tensor:
    """Applies deltas to anchors: the inverse of `encode_boxes`.

    Args:
        anchors: `(..., 4)`, each `(x1, y1, x2, y2)`.
        deltas: `(..., 4)`, each `(dx, dy, dw, dh)`, broadcast against `anchors`.
        variances: The four divisors that the deltas were encoded with.
        max_growth: The greatest factor from an anchor's side to its box's, which keeps
            an untrained head from overflowing `exp`. `math.inf` lifts the limit.

    Returns:
        `(..., 4)`, each `(x1, y1, x2, y2)`.

    Example:

    >>> decode_boxes([0, 0, 10, 10], [5, 0, 0, 0]).numpy().tolist()
    [5.0, 0.0, 15.0, 10.0]
    """
    refuse_autocast(anchors=anchors)
    anchors, deltas = real_tensors(anchors=(anchors, "..., 4"), deltas=(deltas, "..., 4"))
    deltas *= tf.constant(arguments.variances(variances), deltas.dtype)
    shift, log_growth = deltas[..., :2], deltas[..., 2:]
    # Unlike `minimum`, a comparison keeps NaN on every device and under XLA.
    limit = tf.constant(math.log(number_in("max_growth", max_growth, 1)), deltas.dtype)
    log_growth = tf.where(log_growth > limit, limit, log_growth)

    centre = shift * sides(anchors) + centres(anchors)
    half_size = tf.exp(log_growth) * sides(anchors) / 2
    return tf.concat([centre - half_size, centre + half_size], axis=-1)
