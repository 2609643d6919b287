"""Coordinate arithmetic that rounds as the kernels' does.

TensorFlow's graph optimiser regroups sums and products, and multiplies by the reciprocal of a
constant divisor. One unit in the last place is enough to move a bin's edge into the next cell.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from detops._tracing import for_edge


def pinned(value: tf.Tensor) -> tf.Tensor:
    """`value`, behind an op that costs nothing and that the optimiser does not look through."""
    return tf.ensure_shape(value, value.shape)


def quotient(dividend: tf.Tensor, divisor: Any) -> tf.Tensor:
    """A true division by a positive number, though it be a constant."""
    # This maximum is always the divisor, but no optimiser can tell.
    return dividend / tf.maximum(tf.cast(divisor, dividend.dtype), tf.minimum(dividend, 0))


def round_half_away(value: tf.Tensor) -> tf.Tensor:
    """C's `round`. Adding a half before the floor would be wrong for 0.49999997."""
    size = tf.abs(value)
    whole = tf.floor(size)
    return tf.sign(value) * tf.where(size - whole >= 0.5, whole + 1, whole)


def clamp(value: tf.Tensor, least: Any, most: Any) -> tf.Tensor:
    """NaN gives `least`, so the result is safe to convert to an integer."""
    least = tf.cast(least, value.dtype)
    return tf.minimum(tf.where(value > least, value, least), tf.cast(most, value.dtype))


def exceeds(value: tf.Tensor, limit: float) -> tf.Tensor:
    """True for NaN too. The optimiser would turn `~(value <= limit)` into `value > limit`."""
    return (value > limit) | tf.math.is_nan(value)


def all_finite(value: tf.Tensor) -> tf.Tensor:
    """Whether each row along the last axis is finite."""
    return tf.reduce_all(tf.math.is_finite(value), -1)


def widest_float() -> tf.DType:
    return tf.float32 if for_edge() else tf.float64


def index_type() -> tf.DType:
    """LiteRT has few ops for int64, and OpenVINO narrows it anyway."""
    return tf.int32 if for_edge() else tf.int64
