"""Greedy non-maximum suppression, of upright and of rotated boxes.

TensorFlow's own knows no labels, and moving each label's boxes apart rounds their overlaps
differently. So overlaps are computed here, for a round of candidates at a time, and only the greedy
choice within a round is TensorFlow's. Rounds have no fixed size, so an edge runtime does move the
boxes apart for its own op, and keeps rotated boxes one at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from detops._tracing import for_edge
from detops.arguments import sizes
from detops.arguments.assertions import after, refuse, require_shape
from detops.boxes import box_iou
from detops.portable.arithmetic import all_finite
from detops.portable.edge_nms import edge_nms
from detops.portable.greedy import keep_best_in_turn
from detops.portable.rotated_box_iou import frames_of, overlaps_of

ROUND = 128

Kept: TypeAlias = tuple[tf.Tensor, tf.Tensor]
"""Indices and counts."""
Overlaps: TypeAlias = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Compares each of some candidates with each of the boxes that may suppress them."""


def nms(boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor, **attrs: Any) -> Kept:
    is_labelled = labels.shape[-1] != 0
    boxes, scores, labels = checked_candidates("nms", boxes, 4, scores, labels)
    if for_edge():
        return edge_nms(ordered_corners(boxes), scores, labels if is_labelled else None, **attrs)
    return _suppress(box_iou, ordered_corners(boxes), scores, labels, **attrs)


def ordered_corners(boxes: tf.Tensor) -> tf.Tensor:
    first, second = boxes[..., :2], boxes[..., 2:]
    return tf.where(tf.tile(second < first, [1, 1, 2]), tf.concat([second, first], -1), boxes)


def rotated_nms(boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor, **attrs: Any) -> Kept:
    def overlaps(some: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
        return tf.cast(
            overlaps_of(frames_of(some)[:, :, None], frames_of(others)[:, None]), tf.float32
        )

    boxes, scores, labels = checked_candidates("rotated_nms", boxes, 5, scores, labels)
    if for_edge():
        return _rotated_in_turn(boxes, scores, labels, **attrs)
    return _suppress(overlaps, boxes, scores, labels, **attrs)


def _rotated_in_turn(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    labels: tf.Tensor,
    max_outputs: int,
    iou_threshold: float,
    score_threshold: float,
) -> Kept:
    frames = frames_of(boxes)

    def suppress(pick: Any, state: Any) -> tuple[tf.Tensor, Any]:
        ious = overlaps_of(frames, frames_of(pick(boxes)))
        return tf.where((labels == pick(labels)) & (ious > iou_threshold), -math.inf, scores), state

    eligible = tf.where(all_finite(boxes), scores, -math.inf)
    indices, _, counts = keep_best_in_turn(eligible, score_threshold, max_outputs, suppress)
    return indices, counts


def checked_candidates(
    function: str, boxes: tf.Tensor, coordinates: int, scores: tf.Tensor, labels: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the three tensors once they pass, with zeros for absent labels."""
    shape = sizes(boxes, tf.int64)[:2]
    checks = [
        require_shape(function, "boxes", boxes, [*shape, coordinates]),
        require_shape(function, "scores", scores, shape),
    ]
    if labels.shape[-1] == 0:
        labels = tf.zeros(shape, tf.int32)
    else:
        checks += [
            require_shape(function, "labels", labels, shape),
            _refuse_unfit(function, labels),
        ]
    return after(checks, (boxes, scores, labels))


def _refuse_unfit(function: str, labels: tf.Tensor) -> tf.Tensor:
    rule = f" must be a whole number that fits in int32, above {tf.int32.min}."
    return refuse(
        labels == tf.int32.min,
        lambda image, row: [f"{function}: `labels` row ", row, " of image ", image, rule],
    )


def _suppress(
    overlaps: Overlaps,
    boxes: tf.Tensor,
    scores: tf.Tensor,
    labels: tf.Tensor,
    max_outputs: int,
    iou_threshold: float,
    score_threshold: float,
) -> Kept:
    def suppress(image: tuple[tf.Tensor, ...]) -> tf.Tensor:
        boxes, scores, labels, eligible = image

        def clashes(some: tf.Tensor, others: tf.Tensor) -> tf.Tensor:
            alike = tf.gather(labels, some)[:, None] == tf.gather(labels, others)
            ious = overlaps(tf.gather(boxes, some), tf.gather(boxes, others))
            return alike & (ious > iou_threshold)

        candidates = tf.cast(tf.where(eligible)[:, 0], tf.int32)
        # top_k puts the lower index first among equals.
        order = tf.math.top_k(tf.gather(scores, candidates), tf.size(candidates)).indices
        kept = _greedy(clashes, tf.gather(candidates, order), max_outputs)
        return tf.pad(kept, [[0, max_outputs - tf.size(kept)]], constant_values=-1)

    indices = tf.map_fn(
        lambda image: tf.ensure_shape(suppress(image), [max_outputs]),
        (boxes, scores, labels, (scores > score_threshold) & all_finite(boxes)),
        fn_output_signature=tf.int32,
    )
    indices = tf.reshape(indices, [sizes(boxes)[0], max_outputs])
    return indices, tf.reduce_sum(tf.cast(indices >= 0, tf.int32), 1)


def _greedy(clashes: Overlaps, ranked: tf.Tensor, most: int) -> tf.Tensor:
    """The first `most` of the indices `ranked` that no earlier one of them suppresses."""

    def play_round(start: tf.Tensor, kept: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        entrants = ranked[start : start + ROUND]
        entrants = tf.boolean_mask(entrants, ~tf.reduce_any(clashes(entrants, kept), 1))
        winners = tf.image.non_max_suppression_overlaps(
            tf.cast(clashes(entrants, entrants), tf.float32),
            -tf.cast(tf.range(tf.size(entrants)), tf.float32),
            most - tf.size(kept),
            overlap_threshold=0.5,
        )
        return start + ROUND, tf.concat([kept, tf.gather(entrants, winners)], 0)

    return tf.while_loop(
        lambda start, kept: (start < tf.size(ranked)) & (tf.size(kept) < most),
        play_round,
        (tf.constant(0), tf.zeros([0], tf.int32)),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])),
    )[1]
