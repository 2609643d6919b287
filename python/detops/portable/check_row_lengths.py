"""The check that two ragged arguments have as many rows as each other."""

from __future__ import annotations

import math

import tensorflow as tf

from detops.arguments.assertions import after, refuse


def check_row_lengths(
    values: tf.Tensor,
    lengths: tf.Tensor,
    other_lengths: tf.Tensor,
    argument: str,
    other_argument: str,
) -> tf.Tensor:
    differ = lengths != other_lengths
    check = refuse(
        differ,
        lambda n: [
            f"detops: `{argument}` and `{other_argument}` must have the same number of rows for ",
            *("each image, but image ", n, " has ", lengths[n], " and ", other_lengths[n], "."),
        ],
    )
    # Under XLA the assertion is dropped, and NaN is all that is left.
    return tf.where(tf.reduce_any(differ), tf.cast(math.nan, values.dtype), after([check], values))
