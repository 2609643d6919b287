"""Which split each image of a VOC or YOLO dataset is in."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from detops.data.folder import Folder
from detops.data.names import fold, parts_of, plain_split, role_of, split_in, telling
from detops.data.pairing import FileIndex, only_one
from detops.data.problems import Kind
from detops.data.records import Name, Place, Record

# A line of `cat_train.txt`, in which VOC and VoTT say of each image whether it has a cat.
_VERDICT = re.compile(r"(.+?)\s+(?:-1|0|1)")


class _Line(NamedTuple):
    home: Path
    name: str
    split: str
    file: Path
    number: int


def find_lists(folder: Folder) -> dict[Path, str]:
    """The text files that list a split's images, with the name of each one's split."""
    lists: dict[Path, str] = {}
    for home, files in folder.files(".txt").items():
        above = [fold(part) for part in home.parts[-2:]]
        if above == ["imagesets", "main"] or above[-1] == "imagesets":
            lists |= {file: file.stem for file in files}
        elif "imagesets" not in above and not folder.mirrors(home):
            images = {fold(image.stem) for image in folder.images.get(home, [])}
            for file in files:
                if (stem := fold(file.stem)) not in images and split_in(stem)[0] == stem:
                    lists[file] = stem
    return lists


def assign_splits(
    folder: Folder, records: list[Record], lists: Iterable[tuple[Path, str]]
) -> set[Record]:
    """Puts records into the splits that list them, or else into their folder's.

    Returns those that did not need their folder for that.
    """
    if entries := _entries(folder, lists):
        lines = [
            _Line(home, name, split, file, number)
            for (home, split), names in entries.items()
            for name, (file, number) in names.items()
        ]
        broken = {fold(x.file.stem) for x in folder.problems if x.kind is Kind.BROKEN_FILE}
        for line in _RecordFinder(folder, records).assign(lines):
            stem = fold(Name.of(os.path.basename(line.name)).stem)
            if folder.path.is_dir() and stem not in broken:
                cause = f"line {line.number} lists {line.name!r}, which has no annotations"
                folder.report(Kind.SKIPPED_FILE, line.file, cause)

    listed = {record for record in records if record.splits}
    roles = set(map(role_of, {split for record in listed for split in record.splits}))
    for record in records:
        if not record.splits:
            named = record.place.split or folder.splits.split_of(record.image.parent)
            if named and not (roles and role_of(named) in roles):
                record.splits.add(named)
    return listed


def _entries(
    folder: Folder, lists: Iterable[tuple[Path, str]]
) -> dict[tuple[Path, str], dict[str, tuple[Path, int]]]:
    """For each folder of lists and each split, the names listed, with their file and line."""
    plain: dict[tuple[Path, str], dict[str, tuple[Path, int]]] = defaultdict(dict)
    per_class: dict[tuple[Path, str], dict[str, tuple[Path, int]]] = defaultdict(dict)
    for file, split in lists:
        with folder.reading(file):
            if not (lines := folder.lines(file)):
                folder.report(Kind.SKIPPED_FILE, file, "it lists no images")
            verdicts = {
                n: x[1] for n, line in lines if "_" in split and (x := _VERDICT.fullmatch(line))
            }
            if lines and len(verdicts) == len(lines):
                entries, lines = (
                    per_class[file.parent, split.rpartition("_")[2]],
                    list(verdicts.items()),
                )
            else:
                entries = plain[file.parent, split]
            entries |= {name: (file, number) for number, name in lines}
    return per_class | {key: names for key, names in plain.items() if names}


class _RecordFinder:
    """Finds what a list's line names: an image, or without a suffix perhaps an annotation file."""

    def __init__(self, folder: Folder, records: list[Record]) -> None:
        self._folder, self._records = folder, records
        self._index = functools.cache(self._make_index)
        self._place = functools.cache(self._make_place)

    def assign(self, lines: list[_Line]) -> list[_Line]:
        """Puts each line's record into its split, rule by rule. Returns the lines without one."""
        for rule in (FileIndex.as_stated, FileIndex.in_named_folder, FileIndex.anywhere):
            left, found = [], []
            for line in lines:
                with self._folder.reading(line.file):
                    named, file_name = os.path.split(line.name.replace("\\", "/"))
                    place = self._place(line.home, named)
                    if record := self._find(rule, place, Name.of(file_name)):
                        record.splits.add(line.split)
                        found.append((place, record))
                    else:
                        left.append(line)
            lines = left
            for kind in ("image", "source") if lines else ():
                self._index(kind)[0].reserve((place, getattr(x, kind)) for place, x in found)
        return lines

    def _find(
        self, rule: Callable[[FileIndex, Place, Name], list[Path]], place: Place, name: Name
    ) -> Record | None:
        for kind in ("image", "source") if name.suffix else ("source", "image"):
            index, records = self._index(kind)
            if files := rule(index, place, name):
                return records[only_one(files, name)]
        return None

    def _make_index(self, kind: str) -> tuple[FileIndex, dict[Path, Record]]:
        records = {getattr(record, kind): record for record in self._records}
        by_folder = defaultdict(list)
        for path in records:
            by_folder[path.parent].append(path)
        return FileIndex(self._folder, by_folder), records

    def _make_place(self, home: Path, named: str) -> Place:
        top = next(
            (x.parent for x in (home, *home.parents[:1]) if fold(x.name) == "imagesets"), home
        )
        starts = (top / "Annotations", top / "JPEGImages", top, self._folder.root)
        folders = tuple(Path(os.path.normpath(start / named)) for start in starts)
        split = next(filter(None, map(plain_split, parts_of(named)[-2:])), None)
        return Place(
            home, folders, telling(parts_of(named)), split or self._folder.splits.split_of(home)
        )
