"""Gaussian soft NMS. TensorFlow's own knows no labels, and rounds each decay on its own."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from detops.boxes.overlap import paired_iou
from detops.portable.arithmetic import all_finite
from detops.portable.greedy import keep_best_in_turn
from detops.portable.nms import checked_candidates, ordered_corners


def soft_nms(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    labels: tf.Tensor,
    max_outputs: int,
    sigma: float,
    score_threshold: float,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    boxes, scores, labels = checked_candidates("soft_nms", boxes, 4, scores, labels)
    scores = tf.where(all_finite(boxes), scores, tf.constant(-math.inf, scores.dtype))
    boxes = ordered_corners(boxes)

    def decay(pick: Any, penalties: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ious = paired_iou(boxes, pick(boxes))
        penalties += tf.where((labels == pick(labels)) & (ious > 0), ious * ious, 0)
        return scores * tf.cast(tf.exp(-penalties / sigma), scores.dtype), penalties

    penalties = tf.zeros_like(scores, tf.float32)
    return keep_best_in_turn(scores, score_threshold, max_outputs, decay, penalties)
