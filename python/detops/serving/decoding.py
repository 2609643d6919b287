"""Decoding a JPEG or PNG file inside the graph, once its header shows that it is not too big."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from detops._assertions import after, refuse
from detops.serving.headers import jpeg_orientation, png_orientation, png_size, starts_with

MAX_BYTES = 64 << 20
"""The most bytes in one picture's file."""

MAX_PIXELS = 64_000_000
"""The most pixels in one picture."""


def decode_picture(file: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    """Upright uint8 RGB, `(height, width, 3)`. Errors name `row`, its place in the batch."""
    length = tf.strings.length(file)
    is_jpeg = starts_with(file, 0, b"\xff\xd8\xff")
    is_png = starts_with(file, 0, b"\x89PNG\r\n\x1a\n") & starts_with(file, 12, b"IHDR")
    checks = [
        refuse(
            length > MAX_BYTES,
            lambda: [
                "`images` row ",
                row,
                " has ",
                length,
                f" bytes, past the limit of {MAX_BYTES}.",
            ],
        ),
        refuse(
            ~(is_jpeg | is_png) & (length <= MAX_BYTES),
            lambda: [
                "`images` row ",
                row,
                " (",
                length,
                " bytes) is neither a JPEG nor a PNG file.",
            ],
        ),
    ]
    file, is_jpeg = after(checks, (file, is_jpeg))

    def from_jpeg() -> tf.Tensor:
        size = tf.io.extract_jpeg_shape(file)
        checked = after([check_pixels(size[0], size[1], row)], file)
        # The default transform is a faster, rougher one than Pillow's.
        picture = tf.io.decode_jpeg(checked, channels=3, dct_method="INTEGER_ACCURATE")
        return _upright(picture, jpeg_orientation(file))

    def from_png() -> tf.Tensor:
        checked = after([check_pixels(*png_size(file), row)], file)
        return _upright(tf.io.decode_png(checked, channels=3), png_orientation(file))

    return tf.ensure_shape(tf.cond(is_jpeg, from_jpeg, from_png), [None, None, 3])


def check_pixels(height: tf.Tensor, width: tf.Tensor, row: Any) -> tf.Tensor:
    """A check that a picture has some pixels, and not too many."""
    pixels = tf.cast(height, tf.float64) * tf.cast(width, tf.float64)
    return refuse(
        (pixels < 1) | (pixels > MAX_PIXELS),
        lambda: [
            *("`images` row ", row, " is ", width, " x ", height),
            f", but a picture must have from 1 to the limit of {MAX_PIXELS} pixels.",
        ],
    )


def _upright(picture: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def turn() -> tf.Tensor:
        turned = tf.cond(orientation > 4, lambda: tf.transpose(picture, [1, 0, 2]), lambda: picture)
        flips = orientation == [[3, 4, 7, 8], [2, 3, 6, 7]]  # of the rows, of the columns
        return tf.reverse(turned, tf.where(tf.reduce_any(flips, 1))[:, 0])

    return tf.cond((orientation >= 2) & (orientation <= 8), turn, lambda: picture)
