"""What the names of files and folders say, on whichever machine they were written."""

import os
import re
import unicodedata
from collections.abc import Iterable

from detops.data.images import IMAGE_SUFFIXES

LABEL_FOLDERS = ("annotations", "labels")
IMAGE_FOLDERS = ("images", "jpegimages")

# Words that say what kind of files a folder holds, and not which.
_GENERIC = re.compile(
    r"(jpeg)?images?|imgs?|labels?|annotations?|annos?|anns?|xmls?|txts?|jsons?|instances"
    r"|obj|data|dataset|set|split|coco|voc|yolo"
)
_SPLIT = re.compile(
    r"(?<![a-z])(trainval|train(?:ing)?|val(?:id|idation)?|test(?:ing|-dev)?)(\d*)(?![a-z])"
)


def fold(name: str) -> str:
    """`name` without what Windows and macOS change: case, and how accents are composed."""
    return unicodedata.normalize("NFC", name).casefold()


def parts_of(name: str) -> list[str]:
    """The folders and the file in a path from any system."""
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def stem_and_suffix(name: str) -> tuple[str, str]:
    """The suffix is an image's, or else empty: `a.1` is all stem."""
    stem, suffix = os.path.splitext(name)
    return (stem, suffix) if suffix.lower() in IMAGE_SUFFIXES else (name, "")


def is_generic(folder: str) -> bool:
    return bool(_GENERIC.fullmatch(folder.lower()))


def telling(folders: Iterable[str]) -> tuple[str, ...]:
    """What sets a path apart: `labels/Monday` and `monday/images` both give `("monday",)`."""
    return tuple(fold(folder) for folder in folders if not is_generic(folder))


def split_in(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split word in `name`, and its other words that are not generic.

    `instances_val2017` gives `("val2017", ())`, and `test_tube` gives `("test", ("tube",))`.
    """
    found = _SPLIT.search(name.lower())
    others = re.findall(r"[^\W\d_]+", _SPLIT.sub(" ", name.lower(), count=1))
    return (found[0] if found else None), telling(others)


def plain_split(name: str) -> str | None:
    """The split that `name` is, if it says nothing else."""
    split, others = split_in(name)
    return None if others else split


def role_of(split: str) -> str:
    """`val` for `valid`, `Validation` and `val2017`, and likewise for the other splits."""
    found = _SPLIT.fullmatch(split.lower())
    return re.sub("(ing|id|idation)$", "", found[1]) if found else split.lower()
