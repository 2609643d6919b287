"""The one way in which an image becomes a detector's input, in training and in serving."""

import tensorflow as tf


def resize_image(image: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Stretches `(..., height, width, 3)` to `size` = (height, width): float32, 0 to 255."""
    return tf.image.resize(image, size, antialias=True)
