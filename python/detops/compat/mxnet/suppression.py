"""How MXNet's suppression sees boxes."""

import tensorflow as tf

from detops.boxes.geometry import sides


def flipped_as_empty(boxes: tf.Tensor) -> tf.Tensor:
    """Empties the boxes that have a negative side, whose corners `nms` would put in order.

    In MXNet they overlap nothing. What is not finite stays, so that its box is still dropped.
    """
    is_flipped = tf.reduce_any(sides(boxes) < 0, axis=-1, keepdims=True)
    return tf.where(is_flipped & tf.math.is_finite(boxes), tf.zeros_like(boxes), boxes)
