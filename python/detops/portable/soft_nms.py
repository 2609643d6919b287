"""Gaussian soft NMS. TensorFlow's own knows no labels, and rounds each decay on its own."""

from __future__ import annotations

import tensorflow as tf

from detops.arguments import sizes
from detops.boxes.overlap import paired_iou
from detops.portable.arithmetic import all_finite, quotient
from detops.portable.nms import checked_candidates


def soft_nms(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    labels: tf.Tensor,
    max_outputs: int,
    sigma: float,
    score_threshold: float,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    boxes, scores, labels = checked_candidates("soft_nms", boxes, 4, scores, labels)
    eligible = (scores > score_threshold) & all_finite(boxes)
    first, second = boxes[..., :2], boxes[..., 2:]
    boxes = tf.concat([tf.minimum(first, second), tf.maximum(first, second)], -1)

    def suppress(image: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        candidates = tf.cast(tf.where(image[-1])[:, 0], tf.int32)
        boxes, scores, labels = (tf.gather(x, candidates) for x in image[:-1])
        kept, kept_scores = _decay(boxes, scores, labels, max_outputs, sigma, score_threshold)
        return tuple(
            tf.ensure_shape(
                tf.pad(x, [[0, max_outputs - tf.size(x)]], "CONSTANT", fill), [max_outputs]
            )
            for x, fill in ((tf.gather(candidates, kept), -1), (kept_scores, 0))
        )

    results = tf.map_fn(
        suppress, (boxes, scores, labels, eligible), fn_output_signature=(tf.int32, scores.dtype)
    )
    indices, kept_scores = (tf.reshape(x, [sizes(boxes)[0], max_outputs]) for x in results)
    return indices, kept_scores, tf.reduce_sum(tf.cast(indices >= 0, tf.int32), 1)


def _decay(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    labels: tf.Tensor,
    most: int,
    sigma: float,
    threshold: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The rows that are kept, best first, and the score that each had when it was."""
    gone = tf.constant(float("-inf"), scores.dtype)

    def keep_best(
        current: tf.Tensor, penalties: tf.Tensor, kept: tf.Tensor, kept_scores: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        best = tf.argmax(current, output_type=tf.int32)  # the first among equals
        ious = paired_iou(boxes, boxes[best])
        penalties += tf.where((labels == labels[best]) & (ious > 0), ious * ious, 0)
        decayed = scores * tf.cast(tf.exp(-quotient(penalties, sigma)), scores.dtype)
        stays = (current > gone) & (decayed > threshold) & (tf.range(tf.size(scores)) != best)
        return (
            tf.where(stays, decayed, gone),
            penalties,
            tf.concat([kept, [best]], 0),
            tf.concat([kept_scores, [current[best]]], 0),
        )

    *_, kept, kept_scores = tf.while_loop(
        lambda current, _, kept, __: tf.reduce_any(current > gone) & (tf.size(kept) < most),
        keep_best,
        (scores, tf.zeros(tf.shape(scores)), tf.zeros([0], tf.int32), tf.zeros([0], scores.dtype)),
        shape_invariants=(tf.TensorShape([None]),) * 4,
    )
    return kept, kept_scores
