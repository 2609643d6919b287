"""Which split each image of a VOC or YOLO dataset is in."""

import re
from collections.abc import Iterable
from pathlib import Path

from detops.data.folder import Folder
from detops.data.names import FileIndex, role_of, split_in
from detops.data.problems import Kind
from detops.data.records import Record

_VERDICT = re.compile(r"\S+\s+(-1|0|1)")


def find_lists(folder: Folder) -> dict[Path, str]:
    """The text files that list a split's images, with the name of each one's split."""
    lists = {}
    for file in folder.files:
        if file.suffix.lower() != ".txt":
            continue
        above = [part.lower() for part in file.parent.parts[-2:]]
        if above == ["imagesets", "main"] or above[-1] == "imagesets":
            lists[file] = file.stem
        elif (
            "imagesets" not in above
            and "labels" not in above
            and file.name not in folder.image_index
            and split_in([file.stem]) == file.stem.lower()
        ):
            lists[file] = file.stem.lower()
    return lists


def assign_splits(folder: Folder, records: list[Record], lists: Iterable[tuple[Path, str]]) -> None:
    """Puts records into the splits that list them, or else into their folder's."""
    by_image = {record.image: record for record in records}
    by_source = {record.source: record for record in records}
    indices = [(FileIndex(files, folder.root), files) for files in (by_source, by_image)]
    broken = FileIndex((p.file for p in folder.problems if p.kind is Kind.BROKEN_FILE), folder.root)
    for file, split in lists:
        with folder.reading(file):
            if not (lines := folder.lines(file)):
                folder.report(Kind.SKIPPED_FILE, file, "it lists no images")
            if "_" in file.stem and all(_VERDICT.fullmatch(line) for _, line in lines):
                continue  # VOC's cat_train.txt says which images have a cat; it is no split.
            for number, name in lines:
                found = (
                    files[path] for index, files in indices if (path := index.find(name, file))
                )
                if record := next(found, None):
                    record.splits.add(split)
                elif name not in broken and folder.path.is_dir():
                    cause = f"line {number} lists {name!r}, which has no annotations"
                    folder.report(Kind.SKIPPED_FILE, file, cause)

    listed = {role_of(split) for record in records for split in record.splits}
    for record in records:
        named = folder.split_of(record.source) or folder.split_of(record.image)
        if named and not record.splits and role_of(named) not in listed:
            record.splits.add(named)
