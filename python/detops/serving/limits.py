"""What one call of a served detector may hold. A tiny file can claim a vast image."""

from __future__ import annotations

import tensorflow as tf

from detops.arguments.assertions import after, refuse

MAX_BATCH = 256
"""The most images in one call. Each grows to the detector's input size, however small."""

MAX_BYTES = 64 << 20
"""The most bytes in one image's file."""

MAX_SIDE = 32768
"""The most pixels along a side. Resizing holds the new height times the old width in floats."""

MAX_PIXELS = 64_000_000
"""The most pixels in one image."""

MAX_BATCH_PIXELS = 1_000_000_000
"""The most pixels in all the images of one call."""


def check_count(images: tf.Tensor) -> tf.Tensor:
    count = tf.shape(images)[0]
    return refuse(
        (count < 1) | (count > MAX_BATCH),
        lambda: [
            f"`images` must hold from 1 to the limit of {MAX_BATCH} images, ",
            *("but it holds ", count, "."),
        ],
    )


def check_bytes(files: tf.Tensor) -> tf.Tensor:
    lengths = tf.strings.length(files)
    return refuse(
        lengths > MAX_BYTES,
        lambda row: [
            *("`images` row ", row, " has ", lengths[row]),
            f" bytes, past the limit of {MAX_BYTES}.",
        ],
    )


def check_sizes(sizes: tf.Tensor) -> tf.Tensor:
    """Takes the int64 height and width of each image: `(batch, 2)`."""
    pixels = tf.reduce_prod(tf.minimum(sizes, MAX_SIDE), 1)
    each = refuse(
        tf.reduce_any((sizes < 1) | (sizes > MAX_SIDE), 1) | (pixels > MAX_PIXELS),
        lambda row: [
            *("`images` row ", row, " is ", sizes[row, 1], " x ", sizes[row, 0]),
            f", but an image must have from 1 to the limit of {MAX_PIXELS} pixels, ",
            f"and at most {MAX_SIDE} along a side.",
        ],
    )
    total = tf.reduce_sum(after([each], pixels))
    return refuse(
        total > MAX_BATCH_PIXELS,
        lambda: [
            *("`images` has ", total, f" pixels in all, past the limit of {MAX_BATCH_PIXELS}. "),
            "Send fewer images at a time.",
        ],
    )
