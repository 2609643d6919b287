"""Suppression as a loop of fixed shapes, which keeps the best box of each image at every turn."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from detops.arguments import sizes

Rescore = Callable[[Callable[[tf.Tensor], tf.Tensor], Any], tuple[tf.Tensor, Any]]
"""From a function that picks the kept box's entries, and a state, to new scores and a new state."""


def keep_best_in_turn(
    scores: tf.Tensor, threshold: float, most: int, rescore: Rescore, state: Any = ()
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns indices, the score that each had when it was kept, and counts.

    A box takes part until it is kept, or its score is not above `threshold`.
    """
    batch, count = sizes(scores)
    gone, columns = tf.constant(-math.inf, scores.dtype), tf.range(count)

    def keep_best(turn: Any, current: Any, kept: Any, kept_scores: Any, state: Any) -> Any:
        # Not argmax, since OpenVINO's does not take the first among equals.
        highest = tf.reduce_max(current, 1, keepdims=True)
        best = tf.reduce_min(tf.where(current == highest, columns, count - 1), 1, keepdims=True)

        def pick(values: tf.Tensor) -> tf.Tensor:
            rows = tf.reshape(values, [batch * count, *sizes(values)[2:]])
            return tf.gather(rows, best + tf.range(batch)[:, None] * count)

        slot = (tf.range(most) == turn) & tf.reduce_any(current > gone, 1, keepdims=True)
        rescored, state = rescore(pick, state)
        stays = (current > gone) & (rescored > threshold) & (columns != best)
        kept, kept_scores = tf.where(slot, best, kept), tf.where(slot, highest, kept_scores)
        return turn + 1, tf.where(stays, rescored, gone), kept, kept_scores, state

    _, _, kept, kept_scores, _ = tf.while_loop(
        lambda turn, current, *_: (turn < most) & tf.reduce_any(current > gone),
        keep_best,
        (
            tf.constant(0),
            tf.where(scores > threshold, scores, gone),
            tf.fill([batch, most], -1),
            tf.zeros([batch, most], scores.dtype),
            state,
        ),
    )
    return kept, kept_scores, tf.reduce_sum(tf.cast(kept >= 0, tf.int32), 1)
