"""NMS through the op that LiteRT and ONNX have, which has no labels and no rule for ties."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from detops.boxes.geometry import sides
from detops.portable.arithmetic import all_finite

MOST_TIE_BREAKS = 4096
"""Its square is the last integer up to which float32 is exact."""


def edge_nms(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    labels: tf.Tensor | None,
    max_outputs: int,
    iou_threshold: float,
    score_threshold: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Takes boxes whose corners are in order, and returns indices and counts."""
    batch, count = scores.shape
    eligible = (scores > score_threshold) & all_finite(boxes)
    scores = tf.where(eligible, scores, -math.inf)
    boxes = tf.where(eligible[..., None], boxes, 0)
    # Some runtimes suppress at the threshold itself, and none takes one above 1.
    above = np.clip(np.nextafter(np.float32(iou_threshold), np.float32(2)), 1e-30, 1)

    def suppress(image: int) -> tuple[tf.Tensor, tf.Tensor]:
        ranked, order = _sorted(scores[image])  # Ranks serve as scores without ties.
        merits = tf.where(ranked > -math.inf, tf.range(count, 0, -1.0), 0)
        placed = tf.gather(boxes[image], order)
        if labels is not None:
            alike, grouped = tf.math.top_k(tf.gather(labels[image], order), count)
            order, merits, placed = (tf.gather(x, grouped) for x in (order, merits, placed))
            placed = _moved_apart(placed, _runs(alike))
        # Without padding, the op converts too, but is wrong in LiteRT.
        kept, found = tf.raw_ops.NonMaxSuppressionV4(
            boxes=_with_areas(placed, all_apart=iou_threshold >= 1),
            scores=merits,
            max_output_size=max_outputs,
            iou_threshold=above,
            score_threshold=0.5,
            pad_to_max_output_size=True,
        )
        kept = tf.gather(order, tf.reshape(kept, [max_outputs]))
        return tf.where(tf.range(max_outputs) < found, kept, -1), tf.reshape(found, [])

    indices, counts = zip(*map(suppress, range(batch)), strict=True)
    return tf.stack(indices), tf.stack(counts)


def _sorted(scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The scores from the highest and their indices, with the lower index first among equals."""
    (count,) = scores.shape
    ranked, order = tf.math.top_k(scores, count)
    if count > MOST_TIE_BREAKS:
        return ranked, order
    # OpenVINO's top_k leaves equals in any order.
    keys = _runs(ranked) * count + tf.cast(order, tf.float32)
    return ranked, tf.gather(order, tf.math.top_k(-keys, count).indices)


def _runs(values: tf.Tensor) -> tf.Tensor:
    """Numbers the runs of equal values, from 0."""
    return tf.cumsum(
        tf.cast(tf.not_equal(values, tf.concat([values[:1], values[:-1]], 0)), tf.float32)
    )


def _moved_apart(boxes: tf.Tensor, cell: tf.Tensor) -> tf.Tensor:
    """Moves each box to its `cell` of a square grid, which costs fewer bits than a row of cells."""
    side = tf.floor(tf.sqrt(tf.reduce_max(cell))) + 1
    row = tf.floor((cell + 0.5) / side)
    column = cell - row * side
    pitch = 1.25 * (tf.reduce_max(boxes) - tf.reduce_min(boxes))
    return boxes + tf.stack([column, row, column, row], 1) * pitch


def _with_areas(boxes: tf.Tensor, all_apart: bool) -> tf.Tensor:
    """Swaps each box without area for one that meets no other. LiteRT would keep it for ever."""
    width, height = tf.unstack(sides(boxes), 2, 1)
    row_of_squares = [[2.0 * n, 0, 2 * n + 1, 1] for n in range(1, boxes.shape[0] + 1)]
    lone = (tf.reduce_max(tf.abs(boxes)) + 1) * row_of_squares
    return lone if all_apart else tf.where((width * height > 0)[:, None], boxes, lone)
