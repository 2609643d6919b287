"""Training targets from matches that were made elsewhere."""

from __future__ import annotations

import tensorflow as tf

from detops.arguments import sizes
from detops.arguments.assertions import after, refuse, require_shape


def target_assign(
    encoded_boxes: tf.Tensor,
    labels: tf.Tensor,
    box_splits: tf.Tensor,
    matches: tf.Tensor,
    negatives: tf.Tensor,
    negative_splits: tf.Tensor,
    background_label: int,
) -> tuple[tf.Tensor, ...]:
    truths, anchors, code_size = sizes(encoded_boxes, tf.int64)
    batch = sizes(box_splits, tf.int64)[0] - 1
    checks = [
        require_shape("target_assign", "labels", labels, [truths]),
        require_shape("target_assign", "matches", matches, [batch, anchors]),
        require_shape("target_assign", "the row splits of negatives", negative_splits, [batch + 1]),
    ]
    labels, matches, negative_splits = after(checks, (labels, matches, negative_splits))

    matched = tf.where(matches != -1)
    rows = _matched_rows(matched, tf.gather_nd(matches, matched), labels, box_splits)
    listed = _negative_places(negatives, negative_splits, anchors)
    grid = tf.shape(matches, tf.int64)
    codes = tf.gather_nd(encoded_boxes, tf.stack([rows, matched[:, 1]], 1))
    is_negative = tf.scatter_nd(listed, tf.ones_like(listed[:, 0]), grid) > 0
    is_matched = matches >= 0
    matched_labels = tf.scatter_nd(matched, tf.gather(labels, rows), grid)
    return (
        tf.scatter_nd(matched, codes, tf.stack([grid[0], grid[1], code_size])),
        tf.cast(is_matched, codes.dtype),
        tf.where(is_matched & ~is_negative, matched_labels, background_label),
        tf.cast(is_matched | is_negative, codes.dtype),
    )


def _matched_rows(
    places: tf.Tensor, matches: tf.Tensor, labels: tf.Tensor, splits: tf.Tensor
) -> tf.Tensor:
    """The stacked row of the truth that is matched at each of `places`, `(image, anchor)`."""
    first, end = tf.gather(splits, places[:, 0]), tf.gather(splits, places[:, 0] + 1)
    rows, past_all = first + tf.cast(matches, tf.int64), tf.size(labels, tf.int64)
    rows = tf.where((rows >= first) & (rows < end), rows, past_all)
    check = refuse(
        tf.gather(tf.concat([labels, [-1]], 0), rows) < 0,
        lambda n: [
            *("target_assign: `matches` is ", matches[n], " for anchor ", places[n, 1]),
            *(" of image ", places[n, 0], ", but it must be -1 or one of the image's "),
            *(end[n] - first[n], " rows of `labels`, and not one of padding."),
        ],
    )
    return after([check], rows)


def _negative_places(negatives: tf.Tensor, splits: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
    """`(image, anchor)` for each negative."""
    negatives = tf.cast(negatives, tf.int64)
    images = tf.ragged.row_splits_to_segment_ids(splits)
    check = refuse(
        (negatives < -1) | (negatives >= anchors),
        lambda n: [
            *("target_assign: `negatives` row ", n - splits[images[n]], " of image ", images[n]),
            *(" is ", negatives[n], ", but it must be -1 (padding) or one of the "),
            *(anchors, " anchors."),
        ],
    )
    return tf.boolean_mask(tf.stack([images, after([check], negatives)], 1), negatives >= 0)
