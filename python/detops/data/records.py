"""What annotation files say, in one form for all formats, before images are consulted."""

import math
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from detops.data.images import Box
from detops.data.problems import brief

LARGEST_SIDE = 2**24  # float32 counts pixels exactly up to here

_FLAGS = {"": False, "0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_SPACES_AND_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff\ufeff]+")
_UNSTATED = {"none", "null", "unspecified", "unknown"}


class Object(NamedTuple):
    name: str
    box: Box
    where: str  # its place in the file, for messages
    crowd: bool = False
    difficult: bool = False


@dataclass
class Record:
    """One image's annotations."""

    source: Path
    image: Path  # where it was expected, if it is missing
    objects: list[Object]
    stated_size: tuple[int, int] | None = None  # (width, height)
    relative: bool = False  # boxes are fractions of the image's size
    splits: set[str] = field(default_factory=set)


class Annotations(NamedTuple):
    records: list[Record]
    class_names: list[str]  # as declared; the records may use more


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


def flag(value: object, what: str) -> bool:
    text = str(value).strip().lower()
    if text in _UNSTATED:
        return False
    return _FLAGS[text] if text in _FLAGS else number(value, what) != 0


def class_name(value: object, what: str) -> str:
    text = str(value) if isinstance(value, str | int) else ""
    if not (name := _SPACES_AND_CONTROLS.sub(" ", text).strip()):
        raise ValueError(f"{what} must be a class name, but {_is(value)}")
    return unicodedata.normalize("NFC", name)


def stated_size(width: object, height: object) -> tuple[int, int] | None:
    """The size that a file gives for an image, if it is of any use."""
    try:
        size = round(number(width, "width")), round(number(height, "height"))
    except ValueError:
        return None
    return size if 0 < min(size) <= max(size) <= LARGEST_SIDE else None


def bounds(points: list[float]) -> Box:
    """The box around `x, y, x, y, ...`."""
    xs, ys = points[0::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def _is(value: object) -> str:
    return "is missing" if value is None else f"is {brief(value)}"
