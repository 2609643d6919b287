"""Which anchors learn each true box: task-aligned assignment (Feng et al., 2021).

Of the anchors near a box, those whose predictions already score and fit it best are its positives.
Each should predict a score that tells how well it fits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from detops import ops
from detops.boxes.geometry import centres, sides
from detops.boxes.overlap import paired_iou, ratio
from detops.boxes.selection import take
from detops.models.heads import Level

# Candidates lie this many cells from a box's centre at most, so the cost follows the boxes.
RADIUS = 2
# Positives of a box, and the power of their IoU against their score's: the paper's, and YOLOv8's.
POSITIVES, IOU_POWER = 10, 6
# What a box's own anchor is taught to score while it misses the box. It also weighs the box loss.
LEAST_QUALITY = 0.1


class Assignment(NamedTuple):
    """Both are `(batch, anchors)`."""

    matches: tf.Tensor  # the row of each anchor's true box, or -1
    quality: tf.Tensor  # the score to learn for that box's class; 0 without a box


def assign(
    levels: Sequence[Level],
    anchors: tf.Tensor,
    predicted: tf.Tensor,
    log_odds: tf.Tensor,
    boxes: tf.Tensor,
    labels: tf.Tensor,
) -> Assignment:
    """Takes each anchor's predicted box and `(batch, anchors, classes)` log-odds; label -1 pads."""
    predicted, log_odds = tf.stop_gradient(predicted), tf.stop_gradient(log_odds)
    aligned = _task_aligned(levels, predicted, log_odds, boxes, labels)

    # Each box also claims an anchor of its own, so that none goes unlearned.
    widened = _at_least(boxes, max(levels[0].stride))
    claims = ops.multibox_target(anchors, widened, labels, overlap_threshold=0).matches
    fit = tf.maximum(paired_iou(predicted, take(boxes, claims)), LEAST_QUALITY)
    return Assignment(
        tf.where(claims >= 0, claims, aligned.matches), tf.where(claims >= 0, fit, aligned.quality)
    )


def _task_aligned(
    levels: Sequence[Level],
    predicted: tf.Tensor,
    log_odds: tf.Tensor,
    boxes: tf.Tensor,
    labels: tf.Tensor,
) -> Assignment:
    batch, (_, anchors, classes) = tf.shape(log_odds)[0], log_odds.shape
    candidates, inside = _candidates(levels, boxes)
    candidates += anchors * tf.range(batch)[:, None, None]
    ious = paired_iou(tf.gather(tf.reshape(predicted, [-1, 4]), candidates), boxes[:, :, None])
    entries = candidates * classes + tf.maximum(labels, 0)[..., None]
    scores = tf.sigmoid(tf.gather(tf.reshape(log_odds, [-1]), entries))

    def greatest_by_anchor(values: tf.Tensor, least: int) -> tf.Tensor:
        return tf.maximum(tf.math.unsorted_segment_max(values, candidates, batch * anchors), least)

    alignment = tf.where(inside & (labels[..., None] >= 0), scores * ious**IOU_POWER, 0.0)
    last = tf.math.top_k(alignment, POSITIVES).values[..., -1:]
    ious = tf.where((alignment >= last) & (alignment > 0), ious, 0.0)
    # An anchor that several boxes chose goes to the one that it fits best.
    chosen = (ious > 0) & (ious >= tf.gather(greatest_by_anchor(ious, 0), candidates))

    alignment, ious = tf.where(chosen, alignment, 0.0), tf.where(chosen, ious, 0.0)
    quality = ratio(alignment, tf.reduce_max(alignment, -1, keepdims=True))
    quality *= tf.reduce_max(ious, -1, keepdims=True)
    rows = tf.where(chosen, tf.range(tf.shape(boxes)[1])[:, None], -1)
    return Assignment(
        tf.reshape(greatest_by_anchor(rows, -1), [-1, anchors]),
        tf.reshape(greatest_by_anchor(quality, 0), [-1, anchors]),
    )


def _candidates(levels: Sequence[Level], boxes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns `(batch, boxes, n)` anchors round each box's centre, and which lie in the box."""
    steps = np.arange(-RADIUS, RADIUS + 1, dtype=np.float32)
    window = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    indices, inside, first = [], [], 0
    for (rows, cols), stride, sizes in levels:
        cell, last = np.array([stride[::-1], (cols - 1, rows - 1)], np.float32)
        near = tf.floor(centres(boxes) / cell)[:, :, None] + window
        on_map = (near >= 0) & (near <= last)
        box = _at_least(boxes, max(levels[0].stride))[:, :, None]
        within = ((near + 0.5) * cell >= box[..., :2]) & ((near + 0.5) * cell <= box[..., 2:])
        x, y = tf.unstack(tf.cast(tf.where(on_map, near, 0.0), tf.int32), axis=-1)
        indices += [first + (y * cols + x) * len(sizes) + size for size in range(len(sizes))]
        inside += [tf.reduce_all(on_map & within, -1)] * len(sizes)
        first += rows * cols * len(sizes)
    return tf.concat(indices, -1), tf.concat(inside, -1)


def _at_least(boxes: tf.Tensor, side: float) -> tf.Tensor:
    """Widens a box that is thinner than a cell, and so may hold no cell's centre."""
    margin = tf.maximum(side - sides(boxes), 0) / 2
    return boxes + tf.concat([-margin, margin], -1)
