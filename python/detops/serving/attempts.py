"""Surviving an op's error inside a graph."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf


def attempt(
    function: Callable[[tf.Tensor], tf.Tensor], data: tf.Tensor, fallback: tf.Tensor
) -> tf.Tensor:
    """`function(data)`, or `fallback` if that fails.

    Only tf.data can catch an error. It sets `function` up anew at each call, so keep it to an op.
    """
    mapped = tf.autograph.experimental.do_not_convert(function)
    result = tf.data.Dataset.from_tensors(data).map(mapped).ignore_errors()
    return result.concatenate(tf.data.Dataset.from_tensors(fallback)).take(1).get_single_element()
