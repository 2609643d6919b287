"""Which split each image of a VOC or YOLO dataset is in."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from detops.data.folder import Folder
from detops.data.names import fold, parts_of, plain_split, role_of, split_in, telling
from detops.data.pairing import FileIndex, only_one
from detops.data.problems import Kind
from detops.data.records import Name, Place, Record

# A line of `cat_train.txt`, in which VOC and VoTT say of each image whether it has a cat.
_VERDICT = re.compile(r"(.+?)\s+(?:-1|0|1)")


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
        finder = _RecordFinder(folder, records)
        broken = {fold(x.file.stem) for x in folder.problems if x.kind is Kind.BROKEN_FILE}
        for (home, split), names in entries.items():
            for name, (file, number) in names.items():
                with folder.reading(file):
                    if record := finder.find(home, name):
                        record.splits.add(split)
                    elif (
                        folder.path.is_dir()
                        and fold(Name.of(os.path.basename(name)).stem) not in broken
                    ):
                        cause = f"line {number} lists {name!r}, which has no annotations"
                        folder.report(Kind.SKIPPED_FILE, file, cause)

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

    def find(self, home: Path, line: str) -> Record | None:
        named, file_name = os.path.split(line.replace("\\", "/"))
        place, name = self._place(home, named), Name.of(file_name)
        for kind in ("image", "source") if name.suffix else ("source", "image"):
            index, records = self._index(kind)
            for rule in (index.as_stated, index.in_named_folder, index.anywhere):
                if files := rule(place, name):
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
