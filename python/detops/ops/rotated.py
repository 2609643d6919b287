"""Overlap and pooling of rotated boxes. `rotated_nms` is with the other kinds of suppression.

A rotated box is `(cx, cy, width, height, angle)`. The point `(u, v)` of its own frame lies at
`(cx + u cos(angle) - v sin(angle), cy + u sin(angle) + v cos(angle))`. The angle is in radians and,
as y points down, a positive one turns the box clockwise.
"""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from detops import arguments
from detops._library import raw_op
from detops.arguments import ArgumentValueError, IntPair, TensorLike, cheap, op_function
from detops.ops import layout
from detops.ops.gradients import Forward, gradient_of
from detops.ops.regions import grid_attrs, pool_regions, pools_channels_first


@op_function
def rotated_box_iou(boxes1: TensorLike, boxes2: TensorLike) -> tf.Tensor:
    """Computes the intersection over union of every pair of rotated boxes, from their polygons.

    A box that is not finite, or whose width or height is not positive, has IoU 0 with all. No
    gradient flows back.

    Args:
        boxes1: `(..., n, 5)`, each `(cx, cy, width, height, clockwise radians)`.
        boxes2: `(..., m, 5)`. The leading axes broadcast against those of `boxes1`.

    Returns:
        `(..., n, m)`; float64 if an input is, and else float32.

    Example:

    >>> upright = [0, 0, 3, 1, math.pi / 2]
    >>> round(float(rotated_box_iou([[0, 0, 3, 1, 0]], [upright])[0, 0]), 3)
    0.2
    """
    arguments.refuse_autocast(boxes1=boxes1, boxes2=boxes2)
    first, second = arguments.real_tensors(
        boxes1=(boxes1, "..., n, 5"), boxes2=(boxes2, "..., m, 5")
    )
    leading = _broadcast_axes(first, second)

    def as_batch(boxes: tf.Tensor) -> tf.Tensor:
        rows = arguments.sizes(boxes)[-2:]
        if not (tf.executing_eagerly() and list(boxes.shape) == leading + rows):
            boxes = tf.broadcast_to(boxes, leading + rows)
        return cheap.reshape(boxes, [math.prod(leading), *rows])

    ious = raw_op("RotatedBoxIou", boxes1=as_batch(first), boxes2=as_batch(second))
    return cheap.reshape(ious, leading + arguments.sizes(ious)[1:])


def _broadcast_axes(first: tf.Tensor, second: tf.Tensor) -> list[Any]:
    """The sizes that the axes before the last two broadcast to."""
    shapes = f"their shapes are {first.shape} and {second.shape}"
    if first.shape.rank is None or second.shape.rank is None:
        raise ArgumentValueError(f"`boxes1` and `boxes2` must have known ranks, but {shapes}.")
    try:
        known = tf.broadcast_static_shape(first.shape[:-2], second.shape[:-2])
    except ValueError:
        raise ArgumentValueError(
            f"the leading axes of `boxes1` and `boxes2` must broadcast, but {shapes}."
        ) from None
    if known.is_fully_defined():
        return list(known)
    dynamic = tf.broadcast_dynamic_shape(tf.shape(first)[:-2], tf.shape(second)[:-2])
    return [dynamic[axis] if size is None else size for axis, size in enumerate(known)]


@op_function
def rotated_roi_align(
    features: TensorLike,
    rois: TensorLike,
    output_size: IntPair,
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Averages bilinear samples in each bin of each rotated region.

    The grid lies in the region's own frame, with its columns along the width. At angle 0 this is
    `roi_align` with `aligned=True`. Gradients reach `features` only.

    Args:
        features: Float tensor `(batch, height, width, channels)`.
        rois: `(rois, 6)` rows of `(image, cx, cy, width, height, clockwise radians)`, where image
            -1 pads; or `(batch, rois, 5)`, dense or ragged.
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Cells per image pixel: `1 / 16` for stride 16.
        sampling_ratio: Samples along each side of a bin; 0 takes about one a cell.
        data_format: "channels_last" or "channels_first".

    Returns:
        The leading axes of `rois`, then `(rows, cols, channels)`; typed like `features`.

    Example:

    >>> features = tf.reshape(tf.range(16.0), (1, 4, 4, 1))
    >>> pooled = rotated_roi_align(features, [[0, 2, 2, 2, 2, math.pi / 2]], 2)
    >>> tf.round(pooled)[0, :, :, 0].numpy().tolist()
    [[6.0, 10.0], [5.0, 9.0]]
    """
    features = arguments.floats("features", features)
    features = arguments.feature_map("features", features, data_format)
    as_it_is = pools_channels_first(features, data_format)
    return pool_regions(
        "RotatedRoiAlign",
        arguments.regions(rois, features, coordinates=5),
        None,
        data_format,
        features=features if as_it_is else layout.channels_last(features, data_format),
        channels_first=as_it_is,
        sampling_ratio=arguments.integer("sampling_ratio", sampling_ratio),
        **grid_attrs(output_size, spatial_scale),
    )


@gradient_of("RotatedRoiAlign")
def _align_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    return {"features": lambda: forward.call("RotatedRoiAlignGrad", grad=grad)}


@gradient_of("RotatedRoiAlignGrad")
def _align_second_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    return {"grad": lambda: forward.call("RotatedRoiAlign", features=grad)}


tf.no_gradient("DetopsRotatedBoxIou")
