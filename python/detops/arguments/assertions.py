"""Run-time errors for exported graphs, worded like those of the kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from detops._tracing import for_edge
from detops.arguments.shapes import sizes

_T = TypeVar("_T")


def refuse(bad: tf.Tensor, describe: Callable[..., Sequence[Any]]) -> tf.Tensor:
    """A check that raises InvalidArgumentError if any entry of `bad` is true.

    Args:
        bad: Booleans, of known rank.
        describe: From the indices of the first such entry to the strings and tensors that make up
            the message. It runs only on failure.
    """
    if for_edge():  # Nothing can raise there.
        return tf.constant(True)

    def fail() -> tf.Tensor:
        first = tf.unstack(tf.where(bad)[0], bad.shape.rank) if bad.shape.rank else []
        message = tf.strings.join([_text(part) for part in describe(*first)])
        return after([tf.debugging.Assert(False, [message])], tf.constant(False))

    return tf.cond(tf.reduce_any(bad), fail, lambda: tf.constant(True))


def _text(part: Any) -> Any:
    if not tf.is_tensor(part):
        return str(part)
    return part if part.dtype == tf.string else tf.strings.format("{}", part, summarize=-1)


def require_shape(function: str, name: str, value: tf.Tensor, shape: Sequence[Any]) -> tf.Tensor:
    """A check of a shape whose sizes, ints or int64 tensors, may be known only at run time."""
    actual, wanted = (tf.cast(tf.stack(x), tf.int64) for x in (sizes(value, tf.int64), list(shape)))
    if value.shape.is_fully_defined() and all(isinstance(size, int) for size in shape):
        return tf.constant(True)  # the op's shape function has seen to it
    return refuse(
        actual != wanted,
        lambda _: [f"{function}: `{name}` must have shape ", wanted, ", but it has ", actual, "."],
    )


def after(checks: Sequence[Any], values: _T) -> _T:
    """Holds `values` back until `checks` pass, so that no later op fails first, less clearly."""
    if for_edge():
        return values
    with tf.control_dependencies(checks):
        return tf.nest.map_structure(tf.identity, values)
