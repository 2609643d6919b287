"""Turns ragged tensors into the dense ones that the raw ops take.

TensorFlow's own conversions do not compile, so these are written in ops that XLA has.
"""

from __future__ import annotations

import tensorflow as tf

from detops import arguments
from detops._library import under_xla
from detops.arguments import Rows, cheap


def stacked(value: Rows) -> tuple[tf.Tensor, tf.Tensor]:
    """The rows of all images, and the int64 splits between images."""
    if isinstance(value, tf.RaggedTensor):
        return value.values, tf.cast(value.row_splits, tf.int64)
    batch, count, *row_shape = arguments.sizes(value)  # XLA's dynamic sizes must be int32
    splits = cheap.arange(batch + 1, tf.int64, step=count)
    return cheap.reshape(value, [batch * count, *row_shape]), splits


def padded(value: Rows, fill: float) -> tf.Tensor:
    """Pads every image's rows to one count."""
    if not isinstance(value, tf.RaggedTensor):
        return value
    if not under_xla():
        return value.to_tensor(tf.constant(fill, value.dtype))
    # XLA needs a count that does not depend on data; the total is the only bound there is.
    values, splits = stacked(value)
    total, *row_shape = arguments.sizes(values, tf.int64)
    places = splits[:-1, None] + tf.range(total, dtype=tf.int64)
    filler = tf.fill([1, *row_shape], tf.constant(fill, value.dtype))
    return tf.gather(
        tf.concat([values, filler], 0), tf.where(places < splits[1:, None], places, total)
    )


def images_of(value: tf.RaggedTensor) -> tf.Tensor:
    """The image of each stacked row."""
    values, splits = stacked(value)
    places = tf.range(arguments.sizes(values, tf.int64)[0], dtype=tf.int64)
    return tf.searchsorted(splits[1:], places, side="right")
