"""The one way in which an image becomes a detector's input, in training and in serving."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import tensorflow as tf

BIT_DEPTHS = (8, 10, 12, 14, 16)
"""A 16-bit image is taken to use the first of these that holds its brightest sample."""

NEARLY_WHITE = 240
"""A transparent image lies on white, or on black if all that it shows is at least this bright."""

RESIZE_RULE = "stretch, bilinear, antialiased"
"""What `resize_image` does, as exports record it."""

TILE_OVERLAP = 0.2
"""The least share of a tile that the next one repeats."""


def resize_image(image: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Stretches `(..., height, width, 3)` to `size` = (height, width): float32, 0 to 255."""
    import tensorflow as tf  # Late, so that the dataset readers can be fuzzed without it.

    return tf.image.resize(image, size, antialias=True)
