"""An image's orientation, read inside the graph as `detops.data.load_picture` reads it.

That is by Pillow's rule: the EXIF tag if there is one, and else the XMP property. The result is
from 1 to 8 as EXIF numbers them; any other value means upright.
"""

from __future__ import annotations

import string
from typing import NamedTuple

import tensorflow as tf

from detops.serving.attempts import attempt
from detops.serving.headers import Blocks, cut, number, starts_with

_EXIF = b"Exif\0\0"
_JPEG_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_TIFF_HEADERS = [b"MM\0*", b"II*\0", b"MM*\0", b"II\0*", b"MM\0+"]
_ORIENTATION_TAG = 0x0112
# The bytes of a value, by the number of its TIFF type; 0 for a type that is unknown.
_TYPE_BYTES = [0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 0]
_INTEGER_TYPES = [3, 4, 6, 8, 9, 13, 16]
# Zlib expands at most a thousandfold, and Pillow refuses a text of over 1 MiB.
_MOST_COMPRESSED_BYTES, _MOST_TEXT_BYTES = 256 << 10, 1 << 20


class Metadata(NamedTuple):
    """Each is empty if the file has none."""

    exif: tf.Tensor
    xmp: tf.Tensor


def jpeg_metadata(segments: Blocks) -> Metadata:
    app1 = _those(segments.contents, segments.kinds == b"\xe1")
    exif = cut(_those(app1, starts_with(app1, _EXIF)), len(_EXIF), -1)
    return Metadata(tf.strings.reduce_join(exif), _last(_those(app1, starts_with(app1, _JPEG_XMP))))


def png_metadata(chunks: Blocks) -> Metadata:
    kinds, contents = chunks

    def has_keyword(keyword: bytes) -> tf.Tensor:
        is_text = tf.reduce_any(kinds[:, None] == [b"tEXt", b"zTXt", b"iTXt"], 1)
        return is_text & starts_with(contents, keyword + b"\0")

    def last_of(wanted: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return _last(_those(kinds, wanted)), _last(_those(contents, wanted))

    def from_hex_profile() -> tf.Tensor:
        """As ImageMagick writes it: three lines, then the bytes in hexadecimal."""
        text = _png_text(*last_of(has_keyword(b"Raw profile type exif")))
        return _from_hex(_after(text, b"\n", 3))

    def from_chunk() -> tf.Tensor:
        kind, content = last_of(is_exif)
        return cut(content, tf.where(kind == b"eXIf", 0, len(b"exif\0")), -1)

    is_exif = (kinds == b"eXIf") | has_keyword(b"exif") & (kinds == b"tEXt")
    exif = tf.cond(tf.reduce_any(is_exif), from_chunk, from_hex_profile)
    return Metadata(exif, _png_text(*last_of(has_keyword(b"XML:com.adobe.xmp"))))


def orientation_of(metadata: Metadata) -> tf.Tensor:
    exif = cut(metadata.exif, len(_EXIF) * tf.cast(starts_with(metadata.exif, _EXIF), tf.int64), -1)
    is_readable = tf.reduce_any(cut(exif, 0, 4) == _TIFF_HEADERS) & (tf.strings.length(exif) >= 8)
    found = tf.concat([_exif_orientations(exif), _xmp_orientations(metadata.xmp), [0]], 0)[0]
    # Pillow gives up at EXIF data without a header, before it looks at the XMP.
    return found * tf.cast(is_readable | (exif == b""), tf.int64)


def _exif_orientations(exif: tf.Tensor) -> tf.Tensor:
    """The value of the first directory's first such entry: a vector of one, or of none."""
    little_endian = starts_with(exif, b"II")
    size = tf.cast(tf.strings.length(exif), tf.int64)
    directory = number(exif, 4, 4, little_endian)
    count = tf.minimum(number(exif, directory, 2, little_endian), (size - directory - 2) // 12)
    starts = directory + 2 + 12 * tf.range(tf.maximum(count, 0))
    tags, types = (number(exif, starts + at, 2, little_endian) for at in (0, 2))
    counts, offsets = (number(exif, starts + at, 4, little_endian) for at in (4, 8))
    widths = tf.gather(tf.constant(_TYPE_BYTES, tf.int64), tf.minimum(types, len(_TYPE_BYTES) - 1))

    # Pillow skips values that are too large for the data, and stops at one that lies past its end.
    is_apart = counts * widths > 4
    skipped = is_apart & (tf.cumsum(counts * widths * tf.cast(is_apart, tf.int64)) > size)
    stops = is_apart & ~skipped & (offsets + counts * widths > size)
    is_read = (counts * widths > 0) & ~skipped & (tf.cumsum(tf.cast(stops, tf.int32)) == 0)

    first = tf.where(is_read & (tags == _ORIENTATION_TAG))[:1, 0]
    at, widths, types = (
        tf.gather(x, first) for x in (tf.where(is_apart, offsets, starts + 8), widths, types)
    )
    # A value from 1 to 8 is that of its least byte, with zeros in the others.
    least = number(exif, tf.where(little_endian, at, at + widths - 1), 1)
    others = number(cut(exif, at + tf.cast(little_endian, tf.int64), widths - 1), 0, 7)
    is_integer = tf.reduce_any(types[:, None] == _INTEGER_TYPES, 1)
    return least * tf.cast(is_integer & (others == 0), tf.int64)


def _xmp_orientations(xmp: tf.Tensor) -> tf.Tensor:
    """Every value, whether written as an attribute or as an element."""
    rests = _split(xmp, b"tiff:Orientation")[1:]
    is_attribute = starts_with(rests, b'="')
    digits = number(rests, tf.where(is_attribute, 2, 1), 1) - ord("0")
    return _those(digits, (is_attribute | starts_with(rests, b">")) & (digits >= 0) & (digits <= 9))


def _png_text(kind: tf.Tensor, content: tf.Tensor) -> tf.Tensor:
    def inflate() -> tf.Tensor:
        inflated = attempt(
            lambda data: tf.io.decode_compressed(data, "ZLIB"),
            cut(text, 0, _MOST_COMPRESSED_BYTES),
            tf.constant(b""),
        )
        return cut(inflated, 0, _MOST_TEXT_BYTES)

    # After the keyword, zTXt has a method; iTXt a flag, a method, a language and a translation.
    rest = _after(content, b"\0", 1)
    is_z, is_i = kind == b"zTXt", kind == b"iTXt"
    text = tf.where(is_i, _after(cut(rest, 2, -1), b"\0", 2), cut(rest, is_z, -1))
    return tf.cond(is_z | is_i & (number(rest, 0, 1) != 0), inflate, lambda: text)


def _from_hex(text: tf.Tensor) -> tf.Tensor:
    """As `bytes.fromhex`. In place of its error, a byte that no EXIF data starts with."""
    values = [int(c, 16) if c in string.hexdigits else -1 for c in map(chr, range(256))]
    text = tf.strings.regex_replace(cut(text, 0, _MOST_TEXT_BYTES), r"\s+", "")
    characters = tf.io.decode_raw(text, tf.uint8)
    digits = tf.gather(values, tf.cast(characters, tf.int32))
    is_hex = tf.reduce_all(digits >= 0) & (tf.size(digits) % 2 == 0)
    pairs = tf.reshape(tf.cond(is_hex, lambda: digits, lambda: tf.constant([0, 0])), [-1, 2])
    every_byte = [bytes([value]) for value in range(256)]
    return tf.strings.reduce_join(tf.gather(every_byte, 16 * pairs[:, 0] + pairs[:, 1]))


def _after(text: tf.Tensor, separator: bytes, count: int) -> tf.Tensor:
    """What follows the first `count` separators."""
    return _last(_split(text, separator, count)[count:])


def _split(text: tf.Tensor, separator: bytes, most: int = -1) -> tf.Tensor:
    return tf.raw_ops.StringSplitV2(input=text[None], sep=separator, maxsplit=most).values


def _those(values: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, tf.where(wanted)[:, 0])


def _last(strings: tf.Tensor) -> tf.Tensor:
    """Empty if there is none."""
    return tf.strings.reduce_join(strings[-1:])
