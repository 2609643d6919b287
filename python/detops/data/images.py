"""Image files: their size, their EXIF orientation and their pixels."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from detops.data.problems import FileError, Kind, Problem

MAX_IMAGE_BYTES = 512 << 20
MAX_IMAGE_PIXELS = 80_000_000
IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Header:
    """An image's size as stored, and the steps, in this order, that make it upright."""

    stored_size: tuple[int, int]  # (width, height)
    mirror_x: bool
    mirror_y: bool
    transpose: bool

    @property
    def size(self) -> tuple[int, int]:
        return self.stored_size[::-1] if self.transpose else self.stored_size

    @property
    def is_turned(self) -> bool:
        return self.mirror_x or self.mirror_y or self.transpose

    def upright_box(self, box: Box) -> Box:
        (x1, y1, x2, y2), (width, height) = box, self.stored_size
        if self.mirror_x:
            x1, x2 = width - x2, width - x1
        if self.mirror_y:
            y1, y2 = height - y2, height - y1
        return (y1, x1, y2, x2) if self.transpose else (x1, y1, x2, y2)

    def upright_pixels(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]
        return np.ascontiguousarray(pixels.swapaxes(0, 1) if self.transpose else pixels)


def read_header(path: Path) -> Header:
    with _opened(path) as image:
        return _header(image)


def load_picture(
    path: str | os.PathLike[str], *, at_least: tuple[int, int] | None = None
) -> np.ndarray:
    """Decodes an image, whatever its extension says, and applies its EXIF orientation.

    Args:
        path: A JPEG, PNG, BMP, GIF, TIFF or WebP file. Transparency is ignored.
        at_least: `(height, width)` that would do. A larger JPEG is then decoded at a half, a
            quarter or an eighth of its size, which is faster.

    Returns:
        uint8 `(height, width, 3)`, RGB.

    Raises:
        ValueError: The file is missing, broken or past the limits.
    """
    with _opened(Path(path)) as image:
        header = _header(image)
        if at_least:
            image.draft(None, at_least if header.transpose else at_least[::-1])
        return header.upright_pixels(_rgb(image))


def _header(image: Image.Image) -> Header:
    orientation = _orientation(image)
    return Header(
        image.size,
        mirror_x=orientation in (2, 3, 7, 8),
        mirror_y=orientation in (3, 4, 6, 7),
        transpose=orientation in (5, 6, 7, 8),
    )


def _orientation(image: Image.Image) -> object:
    if image.format == "TIFF":  # Pillow turns these by itself.
        return None
    try:
        # The base class's method, since PNG's own would decode the whole image.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):  # Viewers ignore damaged EXIF data too.
        return None


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16"):  # Pillow's conversion would clip it to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no known range; save it with 8 or 16 bits")
    elif image.mode == "P":
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    if not os.path.isfile(path):
        raise FileError(Problem(Kind.MISSING_IMAGE, path, "the image is missing"))
    try:
        if (size := path.stat().st_size) > MAX_IMAGE_BYTES:
            raise ValueError(f"its {size:,} bytes are past the limit of {MAX_IMAGE_BYTES:,}")
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        cause = f"the image cannot be decoded: {_explain(error)}"
        raise FileError(Problem(Kind.BROKEN_IMAGE, path, cause)) from error


def _explain(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return f"it is none of {', '.join(_FORMATS)}"
    if isinstance(error, Image.DecompressionBombError):
        return f"it is past the limit of {MAX_IMAGE_PIXELS:,} pixels"
    return str(error) or type(error).__name__
