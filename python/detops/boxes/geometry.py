"""Measurements of `(..., 4)` boxes."""

import tensorflow as tf


def sides(boxes: tf.Tensor) -> tf.Tensor:
    """Returns `(..., 2)` rows `(width, height)`."""
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: tf.Tensor) -> tf.Tensor:
    """Returns `(..., 2)` rows `(x, y)`."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2
