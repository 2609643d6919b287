"""MXNet's SSD operators. Boxes are fractions of the image, and classes come before anchors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from detops import boxes, ops
from detops.arguments import (
    ArgumentValueError,
    TensorLike,
    check_shapes,
    op_function,
    real_tensors,
    refuse_autocast,
    tensor,
)
from detops.arguments import sizes as axis_sizes
from detops.boxes.selection import best_candidates, clip_boxes, take
from detops.compat.mxnet.suppression import flipped_as_empty
from detops.ops.targets import SSD_VARIANCES


@op_function
def MultiBoxPrior(
    data: TensorLike,
    sizes: Sequence[float] = (1.0,),
    ratios: Sequence[float] = (1.0,),
    clip: bool = False,
    steps: Sequence[float] = (-1.0, -1.0),
    offsets: Sequence[float] = (0.5, 0.5),
) -> tf.Tensor:
    """Returns the `(1, num_anchors, 4)` anchors of a map; see `detops.anchors`.

    Each cell has every size at the first ratio, then the first size at every other ratio.

    Example:

    >>> MultiBoxPrior(tf.zeros((1, 3, 1, 1)), sizes=[0.5], ratios=[1, 4]).numpy().tolist()
    [[[0.25, 0.25, 0.75, 0.75], [0.0, 0.375, 1.0, 0.625]]]
    """
    data = tensor("data", data)
    check_shapes(data=(data, "batch, channels, height, width"))
    if min(len(sizes), len(ratios)) == 0 or min(*sizes, *ratios) <= 0:
        raise ArgumentValueError(
            f"`sizes` and `ratios` must hold positive numbers, but they are {sizes} and {ratios}."
        )
    grid_size = tf.shape(data)[2:]
    rows, cols = tf.unstack(tf.cast(grid_size, tf.float32), 2)

    shapes = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    sides = [(size / math.sqrt(ratio), size * math.sqrt(ratio)) for size, ratio in shapes]
    priors = boxes.anchors(
        grid_size,
        steps if min(steps) > 0 else tf.stack([1 / rows, 1 / cols]),
        # A size is a fraction of the height, along both axes.
        tf.stack([1.0, rows / cols]) * sides,
        offset=offsets,
    )[None]
    return clip_boxes(priors, (1, 1)) if clip else priors


@op_function
def MultiBoxTarget(
    anchor: TensorLike,
    label: TensorLike,
    cls_pred: TensorLike,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Sequence[float] = SSD_VARIANCES,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Computes SSD's training targets; see `detops.multibox_target`.

    `anchor` is `(1, num_anchors, 4)`, `label` has `(batch, num_boxes)` rows that start with
    `(class, x1, y1, x2, y2)`, and `cls_pred` is `(batch, 1 + num_classes, num_anchors)`.

    Returns:
        `loc_target` and `loc_mask`, both `(batch, 4 * num_anchors)`, and `cls_target`
        `(batch, num_anchors)`, all floats.

    Example:

    >>> anchor, label = [[[0, 0, 0.5, 1], [0.5, 0, 1, 1]]], [[[2, 0.5, 0, 1, 1]]]
    >>> loc_target, loc_mask, cls_target = MultiBoxTarget(anchor, label, tf.zeros((1, 4, 2)))
    >>> cls_target.numpy().tolist()
    [[0.0, 3.0]]
    """
    refuse_autocast(anchor=anchor, label=label)
    anchor, label, cls_pred = real_tensors(
        anchor=(anchor, "1, num_anchors, 4"),
        label=(label, "batch, num_boxes, 5 or more"),
        cls_pred=(cls_pred, "batch, 1 + num_classes, num_anchors"),
    )
    if label.shape[2] is not None and label.shape[2] < 5:
        raise ArgumentValueError(f"`label` needs 5 columns, but its shape is {label.shape}.")
    # MXNet's models state all three, whether or not they mine.
    mining: dict[str, Any] = {
        "negative_mining_ratio": negative_mining_ratio,
        "negative_mining_thresh": negative_mining_thresh,
        "minimum_negative_samples": minimum_negative_samples,
    }
    targets = ops.multibox_target(
        anchor[0],
        label[..., 1:5],
        label[..., 0],
        tf.transpose(cls_pred, [0, 2, 1]),
        overlap_threshold=overlap_threshold,
        variances=variances,
        padded_anchors=False,
        **(mining if negative_mining_ratio > 0 else {}),
    )
    loc_mask = tf.repeat(tf.cast(targets.box_weights, label.dtype), 4, axis=1)
    loc_target = tf.reshape(tf.cast(targets.boxes, label.dtype), tf.shape(loc_mask))
    # The weights are 0 or 1, or NaN where a GPU has met a bad box.
    classes = tf.cast(targets.labels, label.dtype) * tf.cast(targets.label_weights, label.dtype)
    ignored = tf.constant(ignore_label, label.dtype)
    return loc_target, loc_mask, tf.where(targets.label_weights != 0, classes, ignored)


@op_function
def MultiBoxDetection(
    cls_prob: TensorLike,
    loc_pred: TensorLike,
    anchor: TensorLike,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Sequence[float] = SSD_VARIANCES,
    nms_topk: int = -1,
) -> tf.Tensor:
    """Gives each anchor its best class and suppresses overlaps; cf. `detops.decode_detections`.

    `cls_prob` is `(batch, 1 + num_classes, num_anchors)`, `loc_pred` is
    `(batch, 4 * num_anchors)` and `anchor` is `(1, num_anchors, 4)`. Suppression needs the
    number of anchors when the call is traced, or else `nms_topk`.

    Returns:
        `(batch, num_anchors, 6)` rows `(class, score, x1, y1, x2, y2)`. A suppressed row
        stays in its place, filled with -1.

    Example:

    >>> anchor, cls_prob = [[[0, 0, 1, 1], [0, 0, 1, 0.5]]], [[[0.5, 0.25], [0.5, 0.75]]]
    >>> MultiBoxDetection(cls_prob, tf.zeros((1, 8)), anchor)[0].numpy().tolist()
    [[0.0, 0.75, 0.0, 0.0, 1.0, 0.5], [-1.0, -1.0, -1.0, -1.0, -1.0, -1.0]]
    """
    if background_id != 0:
        raise ArgumentValueError(f"`background_id` must be 0, but it is {background_id}.")
    refuse_autocast(anchor=anchor)
    cls_prob, loc_pred, anchor = real_tensors(
        cls_prob=(cls_prob, "batch, 1 + num_classes, num_anchors"),
        loc_pred=(loc_pred, "batch, 4 * num_anchors"),
        anchor=(anchor, "1, num_anchors, 4"),
    )
    batch, _, num_anchors = axis_sizes(cls_prob)
    if isinstance(num_anchors, int):
        check_shapes(loc_pred=(loc_pred, f"batch, {4 * num_anchors}"))
    deltas = tf.reshape(loc_pred, [batch, num_anchors, 4])
    decoded = boxes.decode_boxes(anchor, deltas, variances=variances, max_growth=math.inf)
    if clip:
        decoded = clip_boxes(decoded, (1, 1))
    scores = tf.reduce_max(cls_prob[:, 1:], axis=1)
    classes = tf.cast(tf.argmax(cls_prob[:, 1:], axis=1), scores.dtype)
    rows = tf.concat([classes[..., None], scores[..., None], decoded], axis=-1)

    # Without suppression the rows keep the anchors' order, which equal keys give.
    suppress = 0 < nms_threshold <= 1
    keys, order = best_candidates(
        scores if suppress else tf.zeros_like(scores), scores >= threshold, None
    )
    rows, alive = take(rows, order), keys > -math.inf
    if suppress:
        limit = nms_topk if nms_topk > 0 else cls_prob.shape[2] or anchor.shape[1]
        if limit is None:
            raise ArgumentValueError(
                f"`nms_topk` must be positive if the number of anchors is unknown, "
                f"but it is {nms_topk}."
            )
        kept, _ = ops.nms(
            flipped_as_empty(rows[:, :limit, 2:]),
            keys[:, :limit],
            limit,
            # MXNet suppresses at the threshold itself, and we only above it.
            iou_threshold=float(np.nextafter(np.float32(nms_threshold), np.float32(0))),
            labels=None if force_suppress else tf.cast(rows[:, :limit, 0], tf.int32),
        )
        alive = _to_mask(kept, num_anchors)
    return tf.where(alive[..., None], rows, -tf.ones_like(rows))


def _to_mask(indices: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Marks `(batch, k)` indices in a `(batch, size)` mask; -1 marks nothing."""
    batch = axis_sizes(indices)[0]
    places = tf.reshape(indices + 1 + tf.range(batch)[:, None] * (size + 1), [-1, 1])
    hits = tf.scatter_nd(places, tf.ones_like(places[:, 0]), [batch * (size + 1)])
    return tf.reshape(hits, [batch, size + 1])[:, 1:] > 0
