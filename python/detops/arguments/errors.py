"""Argument errors, which start with the name of the public function that was called."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import tensorflow as tf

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
    except (ArgumentValueError, ArgumentTypeError) as error:
        raise _prefixed(name, error) from None


def _prefixed(name: str, error: Exception) -> Exception:
    return (ValueError if isinstance(error, ValueError) else TypeError)(f"{name}: {error}")


def op_function(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Gives a public function its name scope, and starts its argument errors with its name."""
    name = function.__name__

    @functools.wraps(function)
    def named(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        # Without context managers, which would add a sixth to a small eager call.
        try:
            if tf.executing_eagerly():
                return function(*args, **kwargs)
            with tf.name_scope(name):
                return function(*args, **kwargs)
        except (ArgumentValueError, ArgumentTypeError) as error:
            raise _prefixed(name, error) from None

    # These functions branch on static facts only, so converting them would just slow tracing.
    unconverted: Callable[_P, _R] = tf.autograph.experimental.do_not_convert(named)
    return unconverted
