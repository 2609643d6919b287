"""What one call of a served detector may hold. A tiny file can claim a vast image.

A problem is a text for each row that completes "The image ...", and is empty where there is none.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from detops.arguments.assertions import refuse

MAX_BATCH = 1024
"""The most images in one call. By default, a server merges requests into calls of up to 1,000."""

MAX_BYTES = 64 << 20
"""The most bytes in one image's file."""

MAX_BLOCKS = 4096
"""The most JPEG segments or PNG chunks up to the pixels. The graph reads them one by one."""

MAX_SIDE = 32768
"""The most pixels along a side. Resizing holds the new height times the old width in floats."""

MAX_PIXELS = 64_000_000
"""The most pixels in one image."""

MAX_BATCH_PIXELS = MAX_BATCH * MAX_PIXELS
"""The most pixels in one call. Any fewer, and valid requests could be merged past the limit."""


def check_count(images: tf.Tensor) -> tf.Tensor:
    count = tf.shape(images)[0]
    return refuse(
        (count < 1) | (count > MAX_BATCH),
        lambda: [
            f"`images` must hold from 1 to the limit of {MAX_BATCH} images, ",
            *("but it holds ", count, "."),
        ],
    )


def check_rows(problems: tf.Tensor) -> tf.Tensor:
    """Fails the whole call at the first row that has a problem."""
    return refuse(problems != "", lambda row: ["`images` row ", row, " ", problems[row]])


def problem(bad: tf.Tensor, *parts: Any) -> tf.Tensor:
    """Joins strings and integer tensors in the rows that are `bad`."""
    text = tf.strings.join([x if isinstance(x, str) else tf.strings.as_string(x) for x in parts])
    return tf.where(bad, text, "")


def first_problem(first: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
    return tf.where(first != "", first, first_problem(*others)) if others else first


def size_problems(sizes: tf.Tensor) -> tf.Tensor:
    """Takes the int64 height and width of each image: `(batch, 2)`."""
    pixels = tf.reduce_prod(tf.minimum(sizes, MAX_SIDE), 1)
    return problem(
        tf.reduce_any((sizes < 1) | (sizes > MAX_SIDE), 1) | (pixels > MAX_PIXELS),
        *("is ", sizes[:, 1], " x ", sizes[:, 0]),
        f", but an image must have from 1 to the limit of {MAX_PIXELS} pixels, "
        f"and at most {MAX_SIDE} along a side.",
    )
