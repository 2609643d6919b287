"""Turns what users pass into what the raw ops take, with errors that name the argument."""

from __future__ import annotations

import contextlib
import functools
import numbers
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

TensorLike: TypeAlias = Any
"""A tensor, a variable, a NumPy array or nested lists."""

IntPair: TypeAlias = int | Sequence[int]
"""One int for both axes, or `(y, x)`."""

_P = ParamSpec("_P")
_R = TypeVar("_R")


class ArgumentValueError(ValueError):
    """A bad value or shape, whose message `errors_of` has yet to prefix."""


class ArgumentTypeError(TypeError):
    """A bad type, whose message `errors_of` has yet to prefix."""


@contextlib.contextmanager
def errors_of(name: str) -> Iterator[None]:
    """Starts argument errors with the name of what was called."""
    try:
        yield
    except ArgumentValueError as error:
        raise ValueError(f"{name}: {error}") from None
    except ArgumentTypeError as error:
        raise TypeError(f"{name}: {error}") from None


def op_function(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Gives a public function its name scope, and starts its argument errors with its name."""
    name = function.__name__

    @functools.wraps(function)
    def named(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with errors_of(name), tf.name_scope(name):
            return function(*args, **kwargs)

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


def absent(rank: int, dtype: tf.DType) -> tf.Tensor:
    """The empty tensor that a raw op takes for an optional input."""
    return tf.constant(np.empty([0] * rank, dtype.as_numpy_dtype))
