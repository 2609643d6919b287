"""Reading an image's header inside the graph. Whatever lies past the file's end reads as zeros."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from detops.serving.limits import MAX_BLOCKS

_START_OF_SCAN = 0xDA
_MARKERS_WITHOUT_LENGTH = [0xC8, *range(0xD0, 0xDA), *range(0xF0, 0xFE)]
_SEARCH_BYTES = 1024


class Blocks(NamedTuple):
    """The JPEG segments or PNG chunks before the pixels: `(count,)` each.

    The count stops at one past `MAX_BLOCKS`.
    """

    kinds: tf.Tensor  # a marker's second byte, or a chunk's type
    contents: tf.Tensor


def cut(data: tf.Tensor, start: Any, length: Any) -> tf.Tensor:
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, tf.cast(length, tf.int64) + tf.zeros_like(start))


def starts_with(data: tf.Tensor, expected: bytes, start: int = 0) -> tf.Tensor:
    return cut(data, start, len(expected)) == expected


def number(data: tf.Tensor, start: Any, width: int, little_endian: Any = False) -> tf.Tensor:
    """The unsigned integer of `width` bytes at `start`."""
    digits = tf.io.decode_raw(cut(data, start, width), tf.uint8, fixed_length=width)
    places = tf.constant([256**n for n in range(width)], tf.int64)
    places = tf.where(little_endian, places, tf.reverse(places, [0]))
    return tf.reduce_sum(tf.cast(digits, tf.int64) * places, -1)


def png_size(file: tf.Tensor) -> tf.Tensor:
    """Height and width."""
    return number(file, [20, 16], 4)


def jpeg_segments(file: tf.Tensor) -> Blocks:
    def read(at: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # Decoders pass over whatever lies between segments.
        window = tf.io.decode_raw(cut(file, at, _SEARCH_BYTES + 1), tf.uint8)
        is_marker = (window[:-1] == 0xFF) & (window[1:] != 0xFF) & (window[1:] != 0)
        gap = tf.concat([tf.where(is_marker)[:, 0], [_SEARCH_BYTES]], 0)[0]
        at, found = at + gap, gap < _SEARCH_BYTES
        marker = number(file, at + 1, 1)
        has_length = found & tf.reduce_all(marker != _MARKERS_WITHOUT_LENGTH)
        length = tf.maximum(number(file, at + 2, 2) - 2, 0) * tf.cast(has_length, tf.int64)
        start = at + 2 * (tf.cast(found, tf.int64) + tf.cast(has_length, tf.int64))
        kind, is_last = cut(file, at + 1, found), found & (marker == _START_OF_SCAN)
        return kind, start, length, start + length, is_last

    return _walk(file, 2, read)


def png_chunks(file: tf.Tensor) -> Blocks:
    def read(at: tf.Tensor) -> tuple[tf.Tensor, ...]:
        kind, length = cut(file, at + 4, 4), number(file, at, 4)
        is_last = tf.reduce_any(kind == [b"IDAT", b"fdAT"])
        return kind, at + 8, length, at + 12 + length, is_last

    return _walk(file, 8, read)


def _walk(file: tf.Tensor, first: int, read: Callable[..., tuple[tf.Tensor, ...]]) -> Blocks:
    """`read` gives a block's kind, its contents' start and length, its end, and if it is last."""
    size = tf.cast(tf.strings.length(file), tf.int64)

    def step(at: tf.Tensor, count: tf.Tensor, *lists: tf.TensorArray) -> tuple[Any, ...]:
        kind, start, length, end, is_last = read(at)
        contents = cut(file, start, length * tf.cast(~is_last, tf.int64))
        lists = lists[0].write(count, kind), lists[1].write(count, contents)
        end = tf.ensure_shape(tf.where(is_last, size, end), [])
        return end, count + 1, *lists

    lists = (tf.TensorArray(tf.string, 0, dynamic_size=True, element_shape=[]) for _ in range(2))
    _, _, kinds, contents = tf.while_loop(
        lambda at, count, *_: (at < size) & (count <= MAX_BLOCKS),
        step,
        (tf.constant(first, tf.int64), 0, *lists),
    )
    return Blocks(kinds.stack(), contents.stack())
