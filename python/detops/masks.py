"""Instance masks, from the image onto a region's grid and back.

Pixel `i` covers `i` to `i + 1` and has its centre at `i + 0.5`, as in `roi_align`.
"""

import math

import numpy as np
import tensorflow as tf

from detops import arguments
from detops.arguments import (
    ArgumentValueError,
    IntPair,
    TensorLike,
    check_shapes,
    coordinates,
    op_function,
    real_tensors,
    refuse_autocast,
    with_rank,
)
from detops.boxes.truths import refused
from detops.ops import roi_align


@op_function
def mask_targets(
    masks: TensorLike,
    rois: TensorLike,
    matches: TensorLike,
    output_size: IntPair = 28,
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
) -> tf.Tensor:
    """Crops each region's true mask onto the grid that a mask head predicts.

    This is `roi_align` with each mask as an image of its own, so no mask is copied for a region.
    No gradient flows back.

    A match past the last truth or below -1, a matched region that is not finite, or a target above
    1, raises InvalidArgumentError. Under XLA, where nothing can raise, its target is NaN.

    Args:
        masks: `(batch, truths, height, width)`, booleans or numbers from 0 to 1.
        rois: `(batch, num_rois, 4)`, each `(x1, y1, x2, y2)` in image pixels.
        matches: `(batch, num_rois)`: the row of each region's truth, or -1, as in `Targets`.
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Mask pixels per image pixel: `1 / 4` for masks kept at a quarter of the size.
        sampling_ratio: Samples along each side of a bin; 0 takes about one a pixel.

    Returns:
        `(batch, num_rois, rows, cols)`: how much of each bin the mask covers, from 0 to 1. Zeros
        where the match is -1. It is float32, or float64 if `masks` is.

    Example:

    >>> left_half = [[[[1, 1, 0, 0]] * 4]]
    >>> mask_targets(left_half, [[[1, 0, 3, 4]] * 2], [[0, -1]], (1, 2)).numpy().tolist()
    [[[[1.0, 0.0]], [[0.0, 0.0]]]]
    """
    rows, cols = arguments.int_pair("output_size", output_size)
    if not 0 < arguments.number("spatial_scale", spatial_scale) < math.inf:
        raise ArgumentValueError(
            f"`spatial_scale` must be positive and finite, but it is {spatial_scale}."
        )
    refuse_autocast(rois=rois)
    masks = with_rank("masks", _numbers(masks), 4, "(batch, truths, height, width)")
    rois = with_rank("rois", coordinates("rois", rois, tf.float32), 3, "(batch, num_rois, 4)")
    matches = with_rank("matches", arguments.indices("matches", matches), 2, "(batch, num_rois)")
    check_shapes(
        masks=(masks, "batch, truths, height, width"),
        rois=(rois, "batch, num_rois, 4"),
        matches=(matches, "batch, num_rois"),
    )
    batch, truths, height, width = arguments.sizes(masks)
    num_rois = arguments.sizes(rois)[1]

    is_finite = tf.reduce_all(tf.math.is_finite(rois), -1)
    invalid = refused(
        (matches < -1) | (matches >= truths) | ((matches >= 0) & ~is_finite),
        lambda image, row: [
            "mask_targets: `matches` must be -1 or below the ", truths, " truths of `masks`, and "
            "matched `rois` finite, but row ", row, " of image ", image, " is ", rois[image, row],
            " with the match ", matches[image, row], ".",
        ],
    )  # fmt: skip
    matched = ((matches >= 0) & ~invalid)[..., None]
    mask_index = tf.cast(tf.range(batch)[:, None] * truths + matches, tf.float32)
    flat_rois = tf.where(matched, tf.concat([mask_index[..., None], rois], -1), [-1.0, 0, 0, 0, 0])

    pooled = roi_align(
        tf.reshape(masks, [batch * truths, height, width, 1]),
        tf.reshape(flat_rois, [batch * num_rois, 5]),
        (rows, cols),
        spatial_scale=spatial_scale,
        sampling_ratio=arguments.integer("sampling_ratio", sampling_ratio, minimum=0),
    )
    pooled = tf.stop_gradient(tf.reshape(pooled, [batch, num_rois, rows, cols]))
    highest = tf.reduce_max(pooled, [2, 3])
    invalid |= refused(
        highest > 1.01,  # which leaves room for the rounding of a sum
        lambda image, row: [
            "mask_targets: `masks` must be from 0 to 1, but the mask of row ", row, " of image ",
            image, " reaches ", highest[image, row], ". If it is from 0 to 255, pass masks > 127.",
        ],
    )  # fmt: skip
    return tf.where(invalid[..., None, None], tf.constant(math.nan, pooled.dtype), pooled)


@op_function
def paste_masks(masks: TensorLike, boxes: TensorLike, image_size: TensorLike) -> tf.Tensor:
    """Stretches each predicted mask over its box, in an image that is 0 elsewhere.

    Each pixel is a bilinear sample at its centre. Cells off the grid count as 0, so a mask fades
    out within half a cell of its box, and `pasted > 0.5` lies inside it. A box without area, such
    as a padding row of `decode_detections`, gives zeros; one that is not finite gives NaN.

    Args:
        masks: `(batch, num_boxes, rows, cols)` probabilities, not logits.
        boxes: `(batch, num_boxes, 4)`, each `(x1, y1, x2, y2)`. They may reach past the image.
        image_size: Int or `(height, width)` of the result. It may be `tf.shape(images)[1:3]`.

    Returns:
        `(batch, num_boxes, height, width)`, with gradients to `masks`. It is float32, or float64
        if an input is.

    Example:

    >>> paste_masks([[[[1.0, 0.5]]]], [[[1, 0, 3, 1]]], (2, 4)).numpy().tolist()
    [[[[0.0, 1.0, 0.5, 0.0], [0.0, 0.0, 0.0, 0.0]]]]
    """
    refuse_autocast(boxes=boxes)
    masks, boxes = real_tensors(
        masks=(_numbers(masks), "batch, num_boxes, rows, cols"),
        boxes=(boxes, "batch, num_boxes, 4"),
    )
    masks = with_rank("masks", masks, 4, "(batch, num_boxes, rows, cols)")
    height, width = _image_size(image_size)
    rows, cols = arguments.sizes(masks)[2:]

    x1, y1, x2, y2 = tf.unstack(tf.stop_gradient(boxes), 4, -1)
    masks = tf.where(((x2 > x1) & (y2 > y1))[..., None, None], masks, 0)
    is_finite = tf.reduce_all(tf.math.is_finite(boxes), -1)[..., None, None]
    masks = tf.where(is_finite, masks, tf.constant(math.nan, masks.dtype))
    # Bilinear sampling is separable, so two matrix products need no index for each pixel.
    stretched = tf.matmul(masks, _bilinear_weights(x1, x2, cols, width), transpose_b=True)
    return tf.matmul(_bilinear_weights(y1, y2, rows, height), stretched)


def _bilinear_weights(
    start: tf.Tensor, end: tf.Tensor, cells: TensorLike, pixels: TensorLike
) -> tf.Tensor:
    """Returns `(batch, num_boxes, pixels, cells)`: each cell's share in each pixel, on one axis."""

    def centres(count: TensorLike) -> tf.Tensor:
        return tf.cast(tf.range(count), start.dtype) + 0.5

    length = tf.where(end > start, end - start, 1)[..., None]
    in_cells = (centres(pixels) - start[..., None]) / length * tf.cast(cells, start.dtype)
    return tf.maximum(1 - tf.abs(in_cells[..., None] - centres(cells)), 0)


def _numbers(masks: TensorLike) -> tf.Tensor:
    """Converts masks, which may be booleans, to float32, unless they are float64."""
    if getattr(masks, "dtype", None) == "bool":
        masks = tf.cast(masks, tf.float32)
    return coordinates("masks", masks)


def _image_size(value: TensorLike) -> list[TensorLike]:
    """Returns the height and the width, as ints if they are known."""
    size = arguments.indices("image_size", value)
    check_shapes(image_size=(size, "[2]"))
    if size.shape.rank == 0:
        size = tf.stack([size, size])
    known = tf.get_static_value(size)
    if known is None:
        return list(tf.unstack(size, 2))
    if np.any(known < 0):
        raise ArgumentValueError(f"`image_size` must not be negative, but it is {value!r}.")
    return list(map(int, known))
