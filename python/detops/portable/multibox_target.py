"""SSD's training targets, for models that also return their loss."""

from __future__ import annotations

import math

import tensorflow as tf

from detops.arguments import sizes
from detops.arguments.assertions import after, refuse, require_shape
from detops.boxes import box_iou, encode_boxes
from detops.portable.arithmetic import all_finite

LEAST_CLAIM = 1e-6


def multibox_target(
    anchors: tf.Tensor,
    boxes: tf.Tensor,
    labels: tf.Tensor,
    logits: tf.Tensor,
    overlap_threshold: float,
    negative_mining_ratio: float,
    negative_mining_thresh: float,
    minimum_negative_samples: int,
    ignore_label: int,
    variance_x: float,
    variance_y: float,
    variance_width: float,
    variance_height: float,
    padded_anchors: bool,
) -> tuple[tf.Tensor, ...]:
    mines, real = negative_mining_ratio > 0, boxes.dtype
    anchors, boxes, labels, logits = _checked(anchors, boxes, labels, logits, mines)
    grid = [sizes(boxes)[0], sizes(anchors)[1]]
    anchors = tf.broadcast_to(anchors, [*grid, 4])
    # One more row of padding leaves no reduction without elements.
    boxes = tf.pad(boxes, [[0, 0], [0, 1], [0, 0]])
    labels = tf.pad(labels, [[0, 0], [0, 1]], constant_values=-1)

    def match(image: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, tf.Tensor]:
        anchors, boxes, labels = image
        overlaps = box_iou(tf.cast(anchors, tf.float32), tf.cast(boxes, tf.float32))
        overlaps = tf.where((labels >= 0) & (overlaps > 0), overlaps, 0.0)
        matches, best = _claims(overlaps), tf.reduce_max(overlaps, 1)
        if overlap_threshold > 0:
            nearest = tf.argmax(overlaps, 1, tf.int32)
            matches = tf.where((matches < 0) & (best > overlap_threshold), nearest, matches)
        return matches, best

    matches, best = tf.cond(
        grid[0] * tf.shape(anchors)[1] > 0,
        lambda: tf.map_fn(
            match, (anchors, boxes, labels), fn_output_signature=(tf.int32, tf.float32)
        ),
        lambda: (tf.zeros(grid, tf.int32), tf.zeros(grid)),
    )
    positive = matches >= 0
    negative = ~positive
    if padded_anchors:
        negative &= tf.reduce_any(anchors != 0, -1)
    if mines:
        positives = tf.reduce_sum(tf.cast(positive, tf.float32), 1, keepdims=True)
        wanted = tf.maximum(tf.floor(positives * negative_mining_ratio), minimum_negative_samples)
        negative = _hardest(negative & (best < negative_mining_thresh), logits, wanted)

    truths, classes = (tf.gather(x, tf.maximum(matches, 0), batch_dims=1) for x in (boxes, labels))
    variances = [variance_x, variance_y, variance_width, variance_height]
    codes = encode_boxes(anchors, truths, variances=variances)
    return (
        tf.where(positive[..., None], codes, tf.zeros([], real)),
        tf.cast(positive, real),
        tf.where(positive, classes + 1, tf.where(negative, 0, ignore_label)),
        tf.cast(positive | negative, real),
        matches,
    )


def _checked(
    anchors: tf.Tensor, boxes: tf.Tensor, labels: tf.Tensor, logits: tf.Tensor, mines: bool
) -> tuple[tf.Tensor, ...]:
    name = "multibox_target"
    batch, truths, _ = sizes(boxes, tf.int64)
    lists, count, _ = tf.unstack(tf.shape(anchors, tf.int64), 3)
    shapes = {
        "anchors": (anchors, [tf.where(lists == 1, lists, batch), count, 4]),
        "boxes": (boxes, [batch, truths, 4]),
        "labels": (labels, [batch, truths]),
    }
    if mines:
        shapes["logits"] = logits, [batch, count, sizes(logits, tf.int64)[2]]
    checks = [require_shape(name, argument, *pair) for argument, pair in shapes.items()]
    anchors, boxes, labels = after(checks, (anchors, boxes, labels))

    def require(argument: str, values: tf.Tensor, good: tf.Tensor, what: str) -> tf.Tensor:
        return refuse(
            ~good,
            lambda image, row: [
                *(f"{name}: `{argument}` row ", row, " of image ", image),
                *(f" must be {what}, but it is ", values[image, row], "."),
            ],
        )

    checks = [
        require("anchors", anchors, all_finite(anchors), "finite"),
        require("boxes", boxes, all_finite(boxes) | (labels == -1), "finite"),
        require("labels", labels, (labels >= -1) & (labels < tf.int32.max), "a class or -1"),
    ]
    return after(checks, (anchors, boxes, labels, logits))


def _claims(overlaps: tf.Tensor) -> tf.Tensor:
    """Matches the free anchor and truth that overlap most, again and again. Others get -1."""
    anchors, truths = sizes(overlaps)

    def claim(free: tf.Tensor, matches: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        top = tf.argmax(tf.reshape(free, [-1]), output_type=tf.int32)
        anchor, truth = tf.range(anchors) == top // truths, top % truths
        taken = anchor[:, None] | (tf.range(truths) == truth)
        return tf.where(taken, 0.0, free), tf.where(anchor, truth, matches)

    return tf.while_loop(
        lambda free, _: tf.reduce_max(free) > LEAST_CLAIM,
        claim,
        (overlaps, tf.fill([anchors], -1)),
        shape_invariants=(tf.TensorShape([None, None]), tf.TensorShape([None])),
    )[1]


def _hardest(candidates: tf.Tensor, logits: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """The `wanted` candidates of each image that are least sure of the background; NaN first."""
    logits = tf.cast(logits, tf.float64)
    log_odds = tf.reduce_logsumexp(logits[..., 1:] - logits[..., :1], -1)
    log_odds = tf.where(tf.math.is_nan(log_odds), tf.constant(math.inf, tf.float64), log_odds)
    never = tf.constant(-math.inf, tf.float64)
    hardness = tf.where(candidates, tf.maximum(log_odds, tf.float64.min), never)
    ranks = tf.argsort(tf.argsort(hardness, direction="DESCENDING", stable=True))
    return candidates & (tf.cast(ranks, tf.float32) < wanted)
