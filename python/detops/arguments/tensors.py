"""Converts arguments to tensors of the right type."""

from __future__ import annotations

from typing import Any, TypeAlias

import tensorflow as tf

from detops.arguments import cheap
from detops.arguments.errors import ArgumentTypeError, ArgumentValueError
from detops.arguments.shapes import check_shapes

TensorLike: TypeAlias = Any
"""A tensor, a variable, a NumPy array or nested lists."""

_FLOATS = frozenset([tf.float16, tf.bfloat16, tf.float32, tf.float64])
_USUAL_TYPES = _FLOATS | {tf.int32, tf.int64}


def real_type(dtype: tf.DType) -> tf.DType:
    """The type of the sums and coordinates that go with values of type `dtype`."""
    return tf.float64 if dtype == tf.float64 else tf.float32


def tensor(name: str, value: TensorLike, dtype_hint: tf.DType | None = None) -> tf.Tensor:
    """Converts to a dense tensor of numbers. Lists take `dtype_hint` where they can."""
    if isinstance(value, tf.Tensor) and value.dtype in _USUAL_TYPES and tf.executing_eagerly():
        return value
    if isinstance(value, tf.RaggedTensor):
        raise ArgumentTypeError(f"`{name}` must be dense, but it is ragged: {value.shape}.")
    hint = None if hasattr(value, "dtype") else dtype_hint
    try:
        converted = tf.convert_to_tensor(value, dtype_hint=hint)
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"`{name}` cannot be made a tensor: {error}") from None
    if not (converted.dtype.is_floating or converted.dtype.is_integer):
        raise ArgumentTypeError(f"`{name}` must hold real numbers, not {converted.dtype.name}.")
    return converted


def floats(name: str, value: TensorLike) -> tf.Tensor:
    """Converts activations, which keep their floating type. Lists become float32."""
    converted = tensor(name, value, tf.float32)
    if converted.dtype not in _FLOATS:
        raise ArgumentTypeError(
            f"`{name}` must be float16, bfloat16, float32 or float64, "
            f"but it is {converted.dtype.name}."
        )
    return converted


def coordinates(name: str, value: TensorLike, dtype: tf.DType | None = None) -> tf.Tensor:
    """Converts to `dtype`; by default to float32, unless it is float64 already."""
    converted = tensor(name, value, dtype or tf.float32)
    return cheap.cast(converted, dtype or real_type(converted.dtype))


def real_tensors(**arguments: tuple[TensorLike, str]) -> list[tf.Tensor]:
    """Converts all to float32, or all to float64 if one is, then applies `check_shapes`."""
    double = any(getattr(value, "dtype", None) == "float64" for value, _ in arguments.values())
    converted = {
        name: (coordinates(name, value, tf.float64 if double else tf.float32), description)
        for name, (value, description) in arguments.items()
    }
    check_shapes(**converted)
    return [value for value, _ in converted.values()]


def indices(name: str, value: TensorLike) -> tf.Tensor:
    """Converts labels or indices to int32.

    Whole floats are accepted, as Keras's augmentation makes labels float32. What int32 cannot
    hold exactly is refused here if it is constant. Otherwise it becomes the lowest int32, which
    the kernels refuse, where a cast would wrap or truncate it into a valid index.
    """
    converted = tensor(name, value, tf.int32)
    if converted.dtype is tf.int32:
        return converted
    wide = tf.cast(converted, tf.float64)
    exact = (tf.floor(wide) == wide) & (tf.abs(wide) <= tf.int32.max)
    known = tf.get_static_value(exact)
    if known is not None and not known.all():
        raise ArgumentValueError(
            f"`{name}` must hold whole numbers that fit in int32, "
            f"but it holds {tf.get_static_value(converted)[~known][0]}."
        )
    return tf.cast(tf.where(exact, wide, tf.constant(tf.int32.min, tf.float64)), tf.int32)


def absent(rank: int, dtype: tf.DType) -> tf.Tensor:
    """The empty tensor that a raw op takes for an optional input."""
    return cheap.constant((), dtype, (0,) * rank)
