"""Anchor boxes laid over a feature map."""

import numpy as np
import tensorflow as tf

from detops.arguments import (
    ArgumentValueError,
    TensorLike,
    check_shapes,
    coordinates,
    indices,
    op_function,
)


@op_function
def anchors(
    grid_size: TensorLike,
    stride: TensorLike,
    sizes: TensorLike,
    ratios: TensorLike = (1.0,),
    *,
    offset: TensorLike = 0.5,
) -> tf.Tensor:
    """Centres one box of each size and ratio on every cell of a feature map.

    The order is row, column, size, ratio: that of a channels-last head reshaped to
    `(batch, -1, 4)`. For several feature maps, concatenate their anchors.

    Args:
        grid_size: `(rows, cols)` of the map. It may be `tf.shape(features)[1:3]`.
        stride: Pixels from one cell to the next; a number or `(y, x)`.
        sizes: `(num_sizes,)` sides of squares, or `(num_sizes, 2)` rows
            `(height, width)`, in pixels.
        ratios: `(num_ratios,)` factors on each size's width / height. They keep its area.
        offset: Where the centre lies in its cell, from 0 to 1; a number or `(y, x)`.

    Returns:
        float32 `(rows * cols * num_sizes * num_ratios, 4)`, not clipped to the image.

    Example:

    >>> anchors((1, 2), stride=16, sizes=[8], ratios=[4]).numpy().tolist()
    [[0.0, 6.0, 16.0, 10.0], [16.0, 6.0, 32.0, 10.0]]
    """
    rows, cols = _per_axis("grid_size", _grid_size(grid_size))
    stride_y, stride_x = _per_axis("stride", _positive("stride", stride))
    offset_y, offset_x = _per_axis("offset", coordinates("offset", offset, tf.float32))
    x = (tf.cast(tf.range(cols), tf.float32) + offset_x) * stride_x
    y = (tf.cast(tf.range(rows), tf.float32) + offset_y) * stride_y

    across = x[None, :, None, None] * [1.0, 0.0, 1.0, 0.0]
    down = y[:, None, None, None] * [0.0, 1.0, 0.0, 1.0]
    around_origin = _centred_boxes(_positive("sizes", sizes), _positive("ratios", ratios))
    return tf.reshape(across + down + around_origin, [-1, 4])


def _centred_boxes(sizes: tf.Tensor, ratios: tf.Tensor) -> tf.Tensor:
    """Returns `(num_sizes * num_ratios, 4)` boxes whose centre is the origin."""
    if sizes.shape.rank < 2:
        sizes = tf.reshape(sizes, [-1, 1]) * tf.ones(2)
    check_shapes(sizes=(sizes, "num_sizes, 2"), ratios=(ratios, "[num_ratios]"))
    stretch = tf.sqrt(ratios)
    half_height = sizes[:, :1] / stretch / 2
    half_width = sizes[:, 1:] * stretch / 2
    return tf.reshape(tf.stack([-half_width, -half_height, half_width, half_height], -1), [-1, 4])


def _per_axis(name: str, value: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    check_shapes(**{name: (value, "[2]")})
    return (value, value) if value.shape.rank == 0 else (value[0], value[1])


def _grid_size(value: TensorLike) -> tf.Tensor:
    converted = indices("grid_size", value)
    known = tf.get_static_value(converted)
    if known is not None and np.any(known < 0):
        raise ArgumentValueError(f"`grid_size` must not be negative, but it is {value!r}.")
    return converted


def _positive(name: str, value: TensorLike) -> tf.Tensor:
    """Converts to float32. If the values are constant, they must be positive and finite."""
    converted = coordinates(name, value, tf.float32)
    known = tf.get_static_value(converted)
    if known is not None and not (np.size(known) and np.all((known > 0) & np.isfinite(known))):
        raise ArgumentValueError(f"`{name}` must be positive and finite, but it is {value!r}.")
    return converted
