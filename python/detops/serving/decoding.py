"""Decoding JPEG and PNG files inside the graph, once their headers show that none is too big."""

from __future__ import annotations

import tensorflow as tf

from detops._images import BIT_DEPTHS, NEARLY_WHITE
from detops.arguments.assertions import after, refuse
from detops.serving import limits
from detops.serving.headers import jpeg_orientation, png_orientation, png_size, starts_with


def checked_files(files: tf.Tensor) -> tf.Tensor:
    """Returns the vector `files` if all are within the limits. It reads only their headers."""
    files = after([limits.check_count(files), limits.check_bytes(files)], files)
    sizes = tf.map_fn(
        lambda item: _claimed_size(*item),
        (files, tf.range(tf.size(files))),
        fn_output_signature=tf.TensorSpec([2], tf.int64),
    )
    return after([limits.check_sizes(sizes)], files)


def decode_image(file: tf.Tensor) -> tf.Tensor:
    """One of `checked_files` as upright uint8 RGB, `(height, width, 3)`."""

    def from_jpeg() -> tf.Tensor:
        # The default transform is a faster, rougher one than Pillow's.
        image = tf.io.decode_jpeg(file, channels=3, dct_method="INTEGER_ACCURATE")
        return _upright(image, jpeg_orientation(file))

    def from_png() -> tf.Tensor:
        return _upright(_png_pixels(file), png_orientation(file))

    return tf.ensure_shape(tf.cond(_is_jpeg(file), from_jpeg, from_png), [None, None, 3])


def _png_pixels(file: tf.Tensor) -> tf.Tensor:
    """By the rules of `detops.data.pixels`."""

    def from_16_bits() -> tf.Tensor:
        samples = tf.io.decode_png(file, channels=4, dtype=tf.uint16)
        brightest = tf.cast(tf.reduce_max(samples[..., :3]), tf.int32)
        depth = tf.searchsorted([1 << bits for bits in BIT_DEPTHS], [brightest], side="right")[0]
        shift = tf.gather(BIT_DEPTHS, depth) - 8
        shifts = tf.cast(tf.stack([shift, shift, shift, 8]), tf.uint16)
        return tf.cast(tf.bitwise.right_shift(samples, shifts), tf.uint8)

    def on_ground() -> tf.Tensor:
        darkest = tf.reduce_min(tf.where(alpha > 0, colors, tf.constant(255, tf.uint8)))
        ground, weight = tf.where(darkest >= NEARLY_WHITE, 0, 255), tf.cast(alpha, tf.int32)
        mixed = tf.cast(colors, tf.int32) * weight + ground * (255 - weight)
        return tf.cast((mixed + 127) // 255, tf.uint8)

    has_16_bits = starts_with(file, 24, b"\x10")
    pixels = tf.cond(has_16_bits, from_16_bits, lambda: tf.io.decode_png(file, channels=4))
    colors, alpha = pixels[..., :3], pixels[..., 3:]
    least, most = tf.reduce_min(alpha), tf.reduce_max(alpha)
    # For opaque images of under 8 bits, TensorFlow fills in an alpha of as many bits.
    is_filler = (least == most) & ~(has_16_bits | starts_with(file, 24, b"\x08"))
    return tf.cond((least < 255) & (most > 0) & ~is_filler, on_ground, lambda: colors)


def _is_jpeg(file: tf.Tensor) -> tf.Tensor:
    return starts_with(file, 0, b"\xff\xd8\xff")


def _claimed_size(file: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    is_jpeg = _is_jpeg(file)
    is_png = starts_with(file, 0, b"\x89PNG\r\n\x1a\n") & starts_with(file, 12, b"IHDR")
    known = refuse(
        ~(is_jpeg | is_png),
        lambda: [
            *("`images` row ", row, " (", tf.strings.length(file)),
            " bytes) is neither a JPEG nor a PNG file.",
        ],
    )
    return tf.cond(
        after([known], is_jpeg),
        lambda: tf.io.extract_jpeg_shape(file, tf.int64)[:2],
        lambda: tf.stack(png_size(file)),
    )


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def turn() -> tf.Tensor:
        turned = tf.cond(orientation > 4, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
        flips = orientation == [[3, 4, 7, 8], [2, 3, 6, 7]]  # of the rows, of the columns
        return tf.reverse(turned, tf.where(tf.reduce_any(flips, 1))[:, 0])

    return tf.cond((orientation >= 2) & (orientation <= 8), turn, lambda: image)
