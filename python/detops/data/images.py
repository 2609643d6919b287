"""Image files: their size, their EXIF orientation and their pixels."""

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from detops.data.pixels import to_rgb
from detops.data.problems import FileError, Kind, Problem

MAX_IMAGE_BYTES = 512 << 20
MAX_IMAGE_PIXELS = 80_000_000

COMMON_SUFFIXES = frozenset(
    [".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"]
)
# These are known only so that a message can name them.
UNREAD_SUFFIXES = frozenset(
    [
        ".arw",
        ".cr2",
        ".cr3",
        ".dcm",
        ".dng",
        ".heic",
        ".heif",
        ".jp2",
        ".jxl",
        ".nef",
        ".psd",
        ".raf",
    ]
)
IMAGE_SUFFIXES = COMMON_SUFFIXES | UNREAD_SUFFIXES | {".avif", ".pbm", ".pgm", ".pnm", ".ppm"}
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of a JPEG and of a PNG

UPRIGHT = 1  # as an EXIF orientation

Box = tuple[float, float, float, float]


class Header(NamedTuple):
    stored_size: tuple[int, int]  # (width, height)
    orientation: int  # EXIF's, from 1 to 8

    @property
    def size(self) -> tuple[int, int]:
        return self.stored_size[::-1] if self.orientation > 4 else self.stored_size

    def upright_box(self, box: Box) -> Box:
        (x1, y1, x2, y2), (width, height) = box, self.stored_size
        if self.orientation in (2, 3, 7, 8):
            x1, x2 = width - x2, width - x1
        if self.orientation in (3, 4, 6, 7):
            y1, y2 = height - y2, height - y1
        return (y1, x1, y2, x2) if self.orientation > 4 else (x1, y1, x2, y2)


def read_header(path: Path) -> Header:
    with _opened(path) as image:
        return Header(image.size, _orientation(image))


def load_picture(
    path: str | os.PathLike[str], *, at_least: tuple[int, int] | None = None
) -> np.ndarray:
    """Decodes an image as a viewer shows it, whatever its extension says.

    That is upright, and on a white ground where it is transparent. A 16-bit image is scaled by the
    number of bits that it uses.

    Args:
        path: A JPEG, PNG, BMP, GIF, TIFF, WebP, AVIF, PPM or PGM file.
        at_least: `(height, width)` that would do. A larger JPEG is then decoded at a half, a
            quarter or an eighth of its size, which is faster.

    Returns:
        uint8 `(height, width, 3)`, RGB.

    Raises:
        ValueError: The file is missing, broken or past the limits.
    """
    with _opened(Path(path)) as image:
        orientation = _orientation(image)
        if at_least:
            image.draft(None, at_least if orientation > 4 else at_least[::-1])
        pixels = to_rgb(image)
        return (
            pixels
            if orientation == UPRIGHT
            else np.array(upright(Image.fromarray(pixels), orientation))
        )


def upright(image: Image.Image, orientation: int) -> Image.Image:
    """Turns an image that was made from an array."""
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(image)


def has_more_frames(path: Path) -> bool:
    """Whether it is an animation or has several pages. A photo's previews do not count."""
    with _opened(path) as image:
        return image.format != "MPO" and getattr(image, "is_animated", False)


def ends_whole(path: Path) -> bool:
    """Whether a file ends as a JPEG or a PNG does, and so was not cut short."""
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(-max(map(len, _ENDINGS)), os.SEEK_END)
            return file.read().endswith(_ENDINGS)
    except (OSError, ValueError):
        return False


def _orientation(image: Image.Image) -> int:
    """From the EXIF data, or else the XMP. `detops.serving.orientation` follows the same rules."""
    if image.format == "TIFF":  # Pillow turns these by itself.
        return UPRIGHT
    try:
        # The base class's method, since PNG's own would decode the whole image.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, UPRIGHT)
    except (SyntaxError, ValueError, struct.error):  # Viewers ignore damaged EXIF data too.
        return UPRIGHT
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else UPRIGHT


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    if (size := _size_of(path)) is None:
        raise FileError(Problem(Kind.MISSING_IMAGE, path, "the image is missing"))
    try:
        if size > MAX_IMAGE_BYTES:
            raise ValueError(f"its {size:,} bytes are past the limit of {MAX_IMAGE_BYTES:,}")
        with Image.open(str(path), formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        cause = f"the image cannot be decoded: {_explain(error, path)}"
        raise FileError(Problem(Kind.BROKEN_IMAGE, path, cause)) from error


def _size_of(path: Path) -> int | None:
    """None unless it is a regular file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _explain(error: Exception, path: Path) -> str:
    if isinstance(error, UnidentifiedImageError):
        if path.suffix.lower() in UNREAD_SUFFIXES:
            return f"{path.suffix[1:].upper()} files are not read; convert it to JPEG or PNG"
        return f"it is none of {', '.join(_FORMATS)}"
    if isinstance(error, Image.DecompressionBombError):
        return f"it is past the limit of {MAX_IMAGE_PIXELS:,} pixels"
    return str(error) or type(error).__name__
