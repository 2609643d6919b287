"""Reading an image's header inside the graph. Whatever lies past the file's end reads as zeros."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

MAX_BLOCKS = 64
"""How many JPEG segments or PNG chunks are searched for EXIF data."""

ORIENTATION_TAG = 0x0112
_EXIF = b"Exif\0\0"


def _cut(data: tf.Tensor, start: Any, length: Any) -> tf.Tensor:
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, tf.cast(length, tf.int64))


def starts_with(data: tf.Tensor, start: Any, expected: bytes) -> tf.Tensor:
    return _cut(data, start, len(expected)) == expected


def _number(data: tf.Tensor, start: Any, width: int, little_endian: Any = False) -> tf.Tensor:
    """The unsigned integer of `width` bytes at `start`."""
    digits = tf.io.decode_raw(_cut(data, start, width), tf.uint8, fixed_length=width)
    digits = tf.cast(digits, tf.int64)
    places = tf.constant([256**n for n in range(width)], tf.int64)
    return tf.reduce_sum(digits * tf.where(little_endian, places, tf.reverse(places, [0])), -1)


def png_size(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Height and width."""
    return _number(file, 20, 4), _number(file, 16, 4)


def jpeg_orientation(file: tf.Tensor) -> tf.Tensor:
    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return starts_with(file, at, b"\xff\xe1") & starts_with(file, at + 4, _EXIF)

    def length(at: tf.Tensor) -> tf.Tensor:
        is_filler = starts_with(file, at, b"\xff\xff")
        return tf.where(is_filler, tf.ones_like(at), 2 + _number(file, at + 2, 2))

    at = _find(2, length, lambda at: is_exif(at) | starts_with(file, at, b"\xff\xda"))
    return _orientation(
        tf.where(is_exif(at), _cut(file, at + 10, tf.maximum(length(at) - 10, 0)), "")
    )


def png_orientation(file: tf.Tensor) -> tf.Tensor:
    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return starts_with(file, at + 4, b"eXIf")

    at = _find(
        8,
        lambda at: 12 + _number(file, at, 4),
        lambda at: is_exif(at) | starts_with(file, at + 4, b"IDAT"),
    )
    return _orientation(tf.where(is_exif(at), _cut(file, at + 8, _number(file, at, 4)), ""))


def _find(
    first: int, length: Callable[..., tf.Tensor], stops: Callable[..., tf.Tensor]
) -> tf.Tensor:
    """Walks from block to block, and returns where the first one that `stops` it begins."""
    return tf.while_loop(
        lambda at: ~stops(at),
        lambda at: (tf.ensure_shape(at + length(at), []),),
        (tf.constant(first, tf.int64),),
        maximum_iterations=MAX_BLOCKS,
    )[0]


def _orientation(exif: tf.Tensor) -> tf.Tensor:
    """From 1 to 8 as EXIF numbers them, or 0 if the first directory has no such entry."""
    little_endian = starts_with(exif, 0, b"II")
    directory = _number(exif, 4, 4, little_endian)
    count = _number(exif, directory, 2, little_endian)
    table = _cut(exif, directory + 2, 12 * count)
    entries = tf.cast(tf.io.decode_raw(table, tf.uint8), tf.int64)
    entries = tf.reshape(entries[: tf.size(entries) // 12 * 12], [-1, 6, 2])
    shorts = tf.reduce_sum(
        entries * tf.cast(tf.where(little_endian, [1, 256], [256, 1]), tf.int64), -1
    )
    return tf.reduce_max(
        tf.pad(tf.boolean_mask(shorts[:, 4], shorts[:, 0] == ORIENTATION_TAG), [[0, 1]])
    )
