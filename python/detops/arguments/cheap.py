"""Forms of TensorFlow's helpers that cost an eager call less. In a graph they are the same.

Eagerly, TensorFlow takes as long to make a small constant as to run a small op, `tf.reshape` takes
five times that, and even a `tf.cast` that does nothing takes a tenth.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf


def cast(value: Any, dtype: tf.DType) -> Any:
    return value if value.dtype is dtype else tf.cast(value, dtype)


def constant(values: tuple[Any, ...], dtype: tf.DType, shape: tuple[int, ...]) -> tf.Tensor:
    """For a few numbers that recur from call to call, such as sizes."""
    return (_kept_constant if tf.executing_eagerly() else _constant)(values, dtype, shape)


def _constant(values: tuple[Any, ...], dtype: tf.DType, shape: tuple[int, ...]) -> tf.Tensor:
    return tf.constant(np.array(values, dtype.as_numpy_dtype).reshape(shape))


@functools.lru_cache(1024)
def _kept_constant(values: tuple[Any, ...], dtype: tf.DType, shape: tuple[int, ...]) -> tf.Tensor:
    with tf.device("CPU"):  # Whichever device asks first, it is then the same for all.
        return _constant(values, dtype, shape)


def reshape(value: tf.Tensor, shape: Sequence[Any], name: str | None = None) -> tf.Tensor:
    if not tf.executing_eagerly():
        return tf.reshape(value, shape, name)
    sizes = tuple(map(int, shape))
    if sizes == tuple(value.shape):
        return value
    shape = _kept_constant(sizes, tf.int64, (len(sizes),))
    return tf.raw_ops.Reshape(tensor=value, shape=shape, name=name)


def with_first_axis(value: tf.Tensor) -> tf.Tensor:
    """Adds one of size 1."""
    return tf.raw_ops.ExpandDims(input=value, axis=constant((0,), tf.int32, ()))


def without_first_axis(value: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.Squeeze(input=value, axis=[0])


def fill(shape: Sequence[Any], value: Any, dtype: tf.DType) -> tf.Tensor:
    if not tf.executing_eagerly():
        return tf.fill(shape, tf.cast(value, dtype))
    return tf.constant(np.full(shape, value, dtype.as_numpy_dtype))


def arange(count: Any, dtype: tf.DType, step: Any = None) -> tf.Tensor:
    """The first `count` whole numbers, or multiples of `step`."""
    if tf.executing_eagerly():
        return tf.constant(
            np.arange(count, dtype=dtype.as_numpy_dtype) * (1 if step is None else step)
        )
    numbers = tf.range(count, dtype=dtype)
    return numbers if step is None else numbers * tf.cast(step, dtype)
