"""Decoding JPEG and PNG files inside the graph, once their headers show that none is too big."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from detops._images import BIT_DEPTHS, NEARLY_WHITE
from detops.serving import limits
from detops.serving.attempts import attempt
from detops.serving.headers import jpeg_segments, png_chunks, png_size, starts_with
from detops.serving.limits import problem
from detops.serving.orientation import Metadata, jpeg_metadata, orientation_of, png_metadata

DAMAGED = "is damaged or cut short."


def read_headers(files: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The orientation and the problem of each of the vector `files`. It decodes none."""
    specs = tuple(tf.TensorSpec(shape, tf.int64) for shape in ([2], [], []))
    sizes, blocks, orientations = tf.map_fn(
        _read_header, files, fn_output_signature=specs, parallel_iterations=2
    )
    lengths = tf.strings.length(files)
    is_png = starts_with(files, b"\x89PNG\r\n\x1a\n") & starts_with(files, b"IHDR", 12)
    is_damaged = (sizes[:, 0] < 0) | is_png & (lengths < 24)
    return orientations, limits.first_problem(
        problem(
            lengths > limits.MAX_BYTES,
            *("has ", lengths, f" bytes, past the limit of {limits.MAX_BYTES}."),
        ),
        problem(
            ~(_is_jpeg(files) | is_png), "(", lengths, " bytes) is neither a JPEG nor a PNG file."
        ),
        problem(is_damaged, DAMAGED),
        limits.size_problems(sizes),
        problem(
            blocks > limits.MAX_BLOCKS,
            f"has a header past the limit of {limits.MAX_BLOCKS} segments or chunks.",
        ),
    )


def decode_image(file: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """A file whose header has no problem as upright uint8 RGB, `(height, width, 3)`.

    It is empty if the file is damaged.
    """

    def from_jpeg() -> tf.Tensor:
        # The default transform is a faster, rougher one than Pillow's.
        return _decoded(lambda x: tf.io.decode_jpeg(x, 3, dct_method="INTEGER_ACCURATE"), file, 3)

    image = tf.cond(_is_jpeg(file), from_jpeg, lambda: _png_pixels(file))
    return tf.ensure_shape(_upright(image, orientation), [None, None, 3])


def _read_header(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The size, which is negative if it cannot be read; the number of blocks; the orientation."""

    def of_jpeg() -> tuple[tf.Tensor, tf.Tensor, Metadata]:
        # The decoder's own reading of the size, so that no file can show it another.
        unknown = tf.constant([-1] * 3, tf.int64)
        shape = attempt(lambda x: tf.io.extract_jpeg_shape(x, tf.int64), file, unknown)
        segments = jpeg_segments(file)
        return shape[:2], tf.size(segments.kinds, tf.int64), jpeg_metadata(segments)

    def of_png() -> tuple[tf.Tensor, tf.Tensor, Metadata]:
        chunks = png_chunks(file)
        return png_size(file), tf.size(chunks.kinds, tf.int64), png_metadata(chunks)

    size, blocks, metadata = tf.cond(_is_jpeg(file), of_jpeg, of_png)
    return size, blocks, orientation_of(metadata)


def _decoded(
    decode: Callable[..., tf.Tensor], file: tf.Tensor, channels: int, dtype: tf.DType = tf.uint8
) -> tf.Tensor:
    return attempt(decode, file, tf.zeros([0, 0, channels], dtype))


def _png_pixels(file: tf.Tensor) -> tf.Tensor:
    """By the rules of `detops.data.pixels`."""

    def from_16_bits() -> tf.Tensor:
        samples = _decoded(lambda x: tf.io.decode_png(x, 4, tf.uint16), file, 4, tf.uint16)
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

    has_16_bits = starts_with(file, b"\x10", 24)
    pixels = tf.cond(
        has_16_bits, from_16_bits, lambda: _decoded(lambda x: tf.io.decode_png(x, 4), file, 4)
    )
    colors, alpha = pixels[..., :3], pixels[..., 3:]
    least, most = tf.reduce_min(alpha), tf.reduce_max(alpha)
    # For opaque images of under 8 bits, TensorFlow fills in an alpha of as many bits.
    is_filler = (least == most) & ~(has_16_bits | starts_with(file, b"\x08", 24))
    return tf.cond((least < 255) & (most > 0) & ~is_filler, on_ground, lambda: colors)


def _is_jpeg(file: tf.Tensor) -> tf.Tensor:
    return starts_with(file, b"\xff\xd8\xff")


def _upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def turn() -> tf.Tensor:
        turned = tf.cond(orientation > 4, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
        flips = orientation == [[3, 4, 7, 8], [2, 3, 6, 7]]  # of the rows, of the columns
        return tf.reverse(turned, tf.where(tf.reduce_any(flips, 1))[:, 0])

    return tf.cond((orientation >= 2) & (orientation <= 8), turn, lambda: image)
