"""MXNet's region proposals.

Its boxes include their last pixel, so one is `x2 - x1 + 1` wide. Adding `LAST_PIXEL` makes
one of ours.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

from detops import boxes, ops
from detops.arguments import TensorLike, integer, op_function, real_tensors, refuse_autocast, sizes
from detops.boxes.geometry import sides
from detops.boxes.selection import best_candidates, clip_boxes, take
from detops.compat.mxnet.suppression import flipped_as_empty

LAST_PIXEL = (0, 0, 1, 1)


@op_function
def MultiProposal(
    cls_prob: TensorLike,
    bbox_pred: TensorLike,
    im_info: TensorLike,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Sequence[float] = (4, 8, 16, 32),
    ratios: Sequence[float] = (0.5, 1, 2),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> tf.Tensor | tuple[tf.Tensor, tf.Tensor]:
    """Picks regions from an RPN's maps; cf. `detops.generate_proposals`.

    With `n` anchors per cell, `cls_prob` is `(batch, 2 * n, rows, cols)` and `bbox_pred` is
    `(batch, 4 * n, rows, cols)`. `im_info` has a row `(height, width, scale)` per image.

    Returns:
        `(batch * rpn_post_nms_top_n, 5)` ROIs and, with `output_score`, their scores as a
        column. An image with too few repeats them. Boxes that are too small or lie in the
        padding may be among them, with score -1.

    Example:

    >>> cls_prob, bbox_pred = tf.ones((1, 2, 1, 1)), tf.zeros((1, 4, 1, 1))
    >>> options = dict(scales=[1], ratios=[1], rpn_post_nms_top_n=2)
    >>> MultiProposal(cls_prob, bbox_pred, [[16, 16, 1]], **options).numpy().tolist()
    [[0.0, 0.0, 0.0, 15.0, 15.0], [0.0, 0.0, 0.0, 15.0, 15.0]]
    """
    stride = integer("feature_stride", feature_stride, minimum=1)
    per_cell = len(scales) * len(ratios)
    refuse_autocast(im_info=im_info)
    cls_prob, bbox_pred, im_info = real_tensors(
        cls_prob=(cls_prob, f"batch, {2 * per_cell}, rows, cols"),
        bbox_pred=(bbox_pred, f"batch, {4 * per_cell}, rows, cols"),
        im_info=(im_info, "batch, 3"),
    )
    batch, _, rows, cols = sizes(cls_prob)
    count = rows * cols * per_cell
    deltas = tf.reshape(tf.transpose(bbox_pred, [0, 2, 3, 1]), [batch, count, 4])
    anchors = boxes.anchors((rows, cols), stride, _anchor_sizes(stride, scales, ratios))
    if iou_loss:
        regions = tf.cast(anchors, deltas.dtype) + deltas
    else:
        regions = boxes.decode_boxes(anchors, deltas, variances=[1] * 4, max_growth=math.inf)
    regions = clip_boxes(regions - LAST_PIXEL, im_info[:, :2] - 1)

    scores = _mark_padding(tf.transpose(cls_prob[:, per_cell:], [0, 2, 3, 1]), im_info, stride)
    regions, scores = _mark_small(
        regions, tf.reshape(scores, [batch, count]), rpn_min_size * im_info[:, 2, None, None]
    )
    finite = tf.reduce_all(tf.math.is_finite(regions), axis=-1)
    limit = rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else None
    scores, candidates = best_candidates(scores, finite, limit)
    regions = take(regions, candidates)
    kept, counts = ops.nms(
        flipped_as_empty(regions + LAST_PIXEL), scores, rpn_post_nms_top_n, iou_threshold=threshold
    )
    kept = take(kept, tf.range(rpn_post_nms_top_n) % tf.maximum(counts[:, None], 1))

    image = tf.repeat(tf.cast(tf.range(batch), regions.dtype), rpn_post_nms_top_n)
    rois = tf.concat([image[:, None], tf.reshape(take(regions, kept), [-1, 4])], axis=1)
    rois, scores = map(tf.stop_gradient, (rois, tf.reshape(take(scores, kept), [-1, 1])))
    return (rois, scores) if output_score else rois


def _anchor_sizes(
    stride: int, scales: Sequence[float], ratios: Sequence[float]
) -> list[tuple[float, float]]:
    """Returns `(height, width)` by ratio, then scale, rounded as in the first Faster R-CNN."""
    result = []
    for ratio in ratios:
        width = math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5)
        height = math.floor(width * ratio + 0.5)
        result += [(height * scale, width * scale) for scale in scales]
    return result


def _mark_padding(scores: tf.Tensor, im_info: tf.Tensor, stride: int) -> tf.Tensor:
    """Gives score -1 to the cells of `(batch, rows, cols, n)` that are not wholly in the image."""
    used = tf.cast(im_info[:, :2, None, None, None] / stride, tf.int32)
    _, rows, cols, _ = sizes(scores)
    inside = (tf.range(rows)[:, None, None] < used[:, 0]) & (tf.range(cols)[:, None] < used[:, 1])
    return tf.where(inside, scores, -tf.ones_like(scores))


def _mark_small(
    regions: tf.Tensor, scores: tf.Tensor, min_size: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Gives score -1 to regions with a side under `min_size`, and grows them by it."""
    small = tf.reduce_any(sides(regions) + 1 < min_size, axis=-1)
    grown = regions + min_size * (-0.5, -0.5, 0.5, 0.5)
    return tf.where(small[..., None], grown, regions), tf.where(
        small, -tf.ones_like(scores), scores
    )
