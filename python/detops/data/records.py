"""What annotation files say, in one form for all formats, before images are consulted."""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from detops.data.images import Box
from detops.data.names import stem_and_suffix
from detops.data.problems import brief

LARGEST_SIDE = 2**24  # float32 counts pixels exactly up to here

_FLAGS = {"": False, "0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_SPACES_AND_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff\ufeff]+")
_UNSTATED = {"none", "null", "unspecified", "unknown"}


class Object(NamedTuple):
    name: str
    box: Box
    position: int  # in its file
    crowd: bool = False
    difficult: bool = False
    has_mask: bool = False


class Name(NamedTuple):
    """An image's name, as a label has it. The suffix may be empty."""

    stem: str
    suffix: str

    @classmethod
    def of(cls, file_name: str) -> "Name":
        return cls(*stem_and_suffix(file_name))


@dataclass(frozen=True, eq=False)
class Place:
    """Where labels say that their images are.

    Attributes:
        home: The folder of the labels themselves.
        folders: Where the format puts the images, in the order in which to look.
        named: What is `telling` in the folders that the labels name, perhaps on another machine.
        split: The labels' split, if their file or folder gives one.
        is_hint: Whether `named` is VOC's <folder>, which is stale more often than not.
    """

    home: Path
    folders: tuple[Path, ...]
    named: tuple[str, ...]
    split: str | None
    is_hint: bool = False


@dataclass(eq=False, slots=True)
class Record:
    """One image's annotations."""

    source: Path
    place: Place
    names: Sequence[Name]  # one, or one and a second to try
    objects: list[Object]
    where: str  # what messages call an object, with {} for its position
    stated_size: tuple[int, int] | None = None  # (width, height)
    relative: bool = False  # boxes are fractions of the image's size
    # Reads the polygons or run lengths of the objects at these positions from `source`.
    outlines: Callable[[Sequence[int]], list[object]] | None = None
    splits: set[str] = field(default_factory=set)
    image: Path = Path()  # Pairing sets it; to where it was expected, if it is missing.

    def contents(self) -> list[tuple[str, Box]]:
        return sorted((thing.name, thing.box) for thing in self.objects)


class Annotations(NamedTuple):
    records: list[Record]
    class_names: list[str]  # as declared; the records may use more
    unlabelled: Sequence[Path] = ()  # images that have no record
    is_one_dataset: bool = False  # A file says so, whatever the folders look like.


def number(value: object, what: str, *, at_most: float = 0) -> float:
    """A finite number, written with a decimal point or comma.

    "1,234" is refused where 1234, being no more than `at_most`, is as plausible as 1.234.
    """
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) and int(text.replace(",", "")) <= at_most:
        raise ValueError(
            f"{what} {text!r} is ambiguous: write {text.replace(',', '')} "
            f"or {text.replace(',', '.')}"
        )
    try:
        if math.isfinite(result := float(text.replace(",", "."))):
            return result
    except ValueError:
        pass
    raise ValueError(f"{what} must be a finite number, but {_is(value)}")


def plain_numbers(values: Sequence[Any]) -> list[float] | None:
    """A quick way past `number`, for values that are all finite and need no mending."""
    try:
        numbers = list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers if math.isfinite(sum(numbers)) else None


def flag(value: object, what: str) -> bool:
    text = str(value).strip().lower()
    if text in _UNSTATED:
        return False
    return _FLAGS[text] if text in _FLAGS else number(value, what) != 0


def class_name(value: object, what: str) -> str:
    text = str(value) if isinstance(value, str | int) else ""
    if not (name := _tidy(text)):
        raise ValueError(f"{what} must be a class name, but {_is(value)}")
    return name


@functools.lru_cache(maxsize=4096)
def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", _SPACES_AND_CONTROLS.sub(" ", name).strip())


def stated_size(width: object, height: object) -> tuple[int, int] | None:
    """The size that a file gives for an image, if it is of any use."""
    try:
        across, down = plain_numbers((width, height)) or (
            number(x, "size") for x in (width, height)
        )
    except ValueError:
        return None
    size = round(across), round(down)
    return size if 0 < min(size) <= max(size) <= LARGEST_SIDE else None


def bounds(points: list[float]) -> Box:
    """The box around `x, y, x, y, ...`."""
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around_rotated(box: Box, degrees: float) -> Box:
    """The upright box around `box` once that is turned about its centre."""
    x1, y1, x2, y2 = box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = abs(x2 - x1), abs(y2 - y1)
    half_width, half_height = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    return x - half_width, y - half_height, x + half_width, y + half_height


def _is(value: object) -> str:
    return "is missing" if value is None else f"is {brief(value)}"
