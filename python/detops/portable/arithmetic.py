"""Coordinate arithmetic that rounds as the kernels' does.

TensorFlow's graph optimiser regroups sums and products, and multiplies by the reciprocal of a
constant divisor. OpenVINO does that with any divisor, and fuses a product with a sum. One unit in
the last place is enough to move a bin's edge into the next cell.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from detops._tracing import for_edge


def pinned(value: tf.Tensor) -> tf.Tensor:
    """`value`, behind an op that costs little and that no optimiser looks through."""
    if for_edge():  # The converters drop an op that does nothing.
        return tf.maximum(value, value.dtype.min)
    return tf.ensure_shape(value, value.shape)


def quotient(dividend: tf.Tensor, count: Any) -> tf.Tensor:
    """Divides float32 by a small whole number, and rounds the result as a true division does."""
    if not for_edge():  # In float64, a reciprocal's error is too small to survive the cast.
        return tf.cast(tf.cast(dividend, tf.float64) / tf.cast(count, tf.float64), dividend.dtype)
    # The estimate is corrected by its remainder. In two parts, its product with `count` is exact.
    count = tf.cast(count, dividend.dtype)
    estimate = pinned(dividend / count)
    coarse = tf.floor(estimate * 1024) / 1024
    remainder = pinned(dividend - coarse * count) - (estimate - coarse) * count
    return estimate + remainder / count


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
