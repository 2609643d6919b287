"""Finding the file that a name means, though it was written on another machine."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from detops.data.images import IMAGE_SUFFIXES

_KNOWN_SUFFIXES = IMAGE_SUFFIXES | {".xml", ".txt"}
_IMAGE_FOLDERS = {"images", "jpegimages"}
_SPLIT = re.compile(
    r"(?<![a-z])(trainval|train(?:ing)?|val(?:id|idation)?|test(?:ing|-dev)?)(\d*)(?![a-z])"
)


def fold(name: str) -> str:
    """`name` without what Windows and macOS change: case, and how accents are composed."""
    return unicodedata.normalize("NFC", name).casefold()


def parts_of(name: str) -> list[str]:
    """The folders and the file in a path from any system."""
    return [part for part in re.split(r"[\\/]", name) if part not in ("", ".", "..")]


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def split_in(names: Iterable[str]) -> str | None:
    """The split in the first of `names` to have one: `val2017` in `instances_val2017`."""
    return next((found[0] for name in names if (found := _SPLIT.search(name.lower()))), None)


def role_of(split: str) -> str:
    """`val` for `valid`, `Validation` and `val2017`, and likewise for the other splits."""
    found = _SPLIT.fullmatch(split.lower())
    return re.sub("(ing|id|idation)$", "", found[1]) if found else split.lower()


class FileIndex:
    """Files by name, ignoring case, extension, and folders that do not exist here."""

    def __init__(self, paths: Iterable[Path], root: Path) -> None:
        self._root = root
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            self._by_stem[_stem(path.name)].append(path)
        self._folders = functools.cache(self._folders_of)

    def __contains__(self, name: str) -> bool:
        return _stem(name) in self._by_stem

    def find(self, name: str, source: Path) -> Path | None:
        """The file that `source` most likely means by `name`; ValueError if two are as likely."""
        *folders, file = parts_of(name) or [""]
        named = [fold(folder) for folder in reversed(folders)]
        near, role = self._folders(source.parent)
        if source.suffix.lower() == ".json":
            # Only a hint: people cut one folder of images into train.json and val.json.
            likely_role = _role_in([source.stem]) or role
        else:
            likely_role = role = _role_in(named) or role
        ranked = []
        for path in self._by_stem.get(_stem(file), ()):
            found, found_role = self._folders(path.parent)
            if role and found_role and role != found_role:
                continue  # Splits often number their images alike.
            likeness = (
                _shared_start(named, found[::-1]),
                found_role == likely_role,
                fold(path.name) == fold(file),
                _shared_start(near, found),
                len(set(near) & set(found)),
                not _IMAGE_FOLDERS.isdisjoint(found),
                path.stem == os.path.splitext(file)[0],
                path.name == file,
                -len(found),
            )
            ranked.append((likeness, path))
        if not ranked:
            return None
        most = max(likeness for likeness, _ in ranked)
        best, *rivals = (path for likeness, path in ranked if likeness == most)
        for rival in rivals:
            if os.path.realpath(rival) != os.path.realpath(best):
                raise ValueError(f"{name!r} could mean {best} or {rival}")
        return best

    def _folders_of(self, folder: Path) -> tuple[list[str], str | None]:
        parts = [fold(part) for part in folder.parts[len(self._root.parts) :]]
        return parts, _role_in(parts[::-1])


def _role_in(names: Iterable[str]) -> str | None:
    split = split_in(names)
    return split and role_of(split)


def _stem(name: str) -> str:
    stem, suffix = os.path.splitext(fold(name))
    return stem if suffix in _KNOWN_SUFFIXES else stem + suffix


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    same = [a == b for a, b in zip(first, second, strict=False)]
    return [*same, False].index(False)
