"""The one way in which a picture becomes a detector's input, in training and in serving."""

import tensorflow as tf


def resize_picture(picture: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Stretches `(..., height, width, 3)` to `size` = (height, width): float32, 0 to 255."""
    return tf.image.resize(picture, size, antialias=True)
