"""Turns what users pass into what the raw ops take, with errors that name the argument."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Collection, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

TensorLike: TypeAlias = Any
"""A tensor, a variable, a NumPy array or nested lists."""

IntPair: TypeAlias = int | Sequence[int]
"""One int for both axes, or `(y, x)`."""

DATA_FORMATS = ("channels_last", "channels_first")

_P = ParamSpec("_P")
_R = TypeVar("_R")


class ArgumentValueError(ValueError):
    """A bad value or shape, whose message `op_function` has yet to prefix."""


class ArgumentTypeError(TypeError):
    """A bad type, whose message `op_function` has yet to prefix."""


def op_function(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Gives a public function its name scope, and starts its argument errors with its name."""
    name = function.__name__

    @functools.wraps(function)
    def named(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            with tf.name_scope(name):
                return function(*args, **kwargs)
        except ArgumentValueError as error:
            raise ValueError(f"{name}: {error}") from None
        except ArgumentTypeError as error:
            raise TypeError(f"{name}: {error}") from None

    # These functions branch on static facts only, so converting them would just slow tracing.
    unconverted: Callable[_P, _R] = tf.autograph.experimental.do_not_convert(named)
    return unconverted


def integer(name: str, value: Any, minimum: int | None = None) -> int:
    """Checks a Python or NumPy integer."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(f"`{name}` must be an int, but it is {value!r}.")
    if minimum is not None and int(value) < minimum:
        raise ArgumentValueError(f"`{name}` must be at least {minimum}, but it is {value}.")
    if abs(int(value)) >= 2**63:
        raise ArgumentValueError(f"`{name}` must fit in 64 bits, but it is {value}.")
    return int(value)


def number(name: str, value: Any) -> float:
    """Checks a Python or NumPy number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"`{name}` must be a number, but it is {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """Checks a Python or NumPy bool."""
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"`{name}` must be True or False, but it is {value!r}.")
    return bool(value)


def int_pair(name: str, value: Any, minimum: int = 1) -> tuple[int, int]:
    """Checks one int or a pair of them, and returns `(y, x)`."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str)
    pair = tuple(value) if is_sequence else (value, value)
    if len(pair) != 2:
        raise ArgumentValueError(f"`{name}` must be an int or a pair, but it is {value!r}.")
    return integer(name, pair[0], minimum), integer(name, pair[1], minimum)


def choice(name: str, value: _R, options: Collection[_R]) -> _R:
    """Checks that `value` is one of `options`."""
    if value not in tuple(options):
        raise ArgumentValueError(f"`{name}` must be one of {tuple(options)}, but it is {value!r}.")
    return value


def real_type(dtype: tf.DType) -> tf.DType:
    """The type of the sums and coordinates that go with values of type `dtype`."""
    return tf.float64 if dtype == tf.float64 else tf.float32


def tensor(name: str, value: TensorLike, dtype_hint: tf.DType | None = None) -> tf.Tensor:
    """Converts to a dense tensor of numbers. Lists take `dtype_hint` where they can."""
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
    if converted.dtype not in (tf.float16, tf.bfloat16, tf.float32, tf.float64):
        raise ArgumentTypeError(
            f"`{name}` must be float16, bfloat16, float32 or float64, "
            f"but it is {converted.dtype.name}."
        )
    return converted


def coordinates(name: str, value: TensorLike, dtype: tf.DType | None = None) -> tf.Tensor:
    """Converts to `dtype`; by default to float32, unless it is float64 already."""
    converted = tensor(name, value, dtype or tf.float32)
    return tf.cast(converted, dtype or real_type(converted.dtype))


def indices(name: str, value: TensorLike) -> tf.Tensor:
    """Converts labels or indices to int32.

    Whole floats are accepted, as Keras's augmentation makes labels float32. What int32 cannot
    hold exactly is refused here if it is constant. Otherwise it becomes the lowest int32, which
    the kernels refuse, where a cast would wrap or truncate it into a valid index.
    """
    converted = tensor(name, value, tf.int32)
    if converted.dtype == tf.int32:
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


def with_rank(name: str, value: tf.Tensor, rank: int, axes: str) -> tf.Tensor:
    """Checks the rank, now if it is known and else at run time. `axes` describes the shape."""
    if value.shape.rank is None:
        return tf.ensure_shape(value, [None] * rank)
    if value.shape.rank != rank:
        raise ArgumentValueError(
            f"`{name}` must have shape {axes}, but its shape is {value.shape}."
        )
    return value


def sizes(value: tf.Tensor, dtype: tf.DType = tf.int32) -> list[Any]:
    """The size of each axis: an int where it is known, and else a scalar tensor."""
    if value.shape.is_fully_defined():
        return list(value.shape)
    dynamic = tf.shape(value, dtype)
    return [dynamic[axis] if size is None else size for axis, size in enumerate(value.shape)]


def channels_last(value: tf.Tensor, data_format: str) -> tf.Tensor:
    """Moves the channels of a tensor in `data_format` to the last axis."""
    if choice("data_format", data_format, DATA_FORMATS) == "channels_last":
        return value
    return tf.transpose(value, [0, *range(2, value.shape.rank), 1])


def in_format(value: tf.Tensor, data_format: str, axis: int = 1) -> tf.Tensor:
    """Undoes `channels_last`; channels-first puts the channels at `axis`."""
    if data_format == "channels_last":
        return value
    last = value.shape.rank - 1
    return tf.transpose(value, [*range(axis), last, *range(axis, last)])


def feature_map(name: str, value: tf.Tensor, data_format: str) -> tf.Tensor:
    """Checks a batch of 2-D maps and returns it channels-last."""
    first = data_format == "channels_first"
    axes = "(batch, channels, height, width)" if first else "(batch, height, width, channels)"
    return channels_last(with_rank(name, value, 4, axes), data_format)
