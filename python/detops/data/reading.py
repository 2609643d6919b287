"""From a path to a dataset: which format, which split, which classes."""

import os
from collections.abc import Sequence
from pathlib import Path

from detops.data import coco, voc, yolo
from detops.data.dataset import Dataset
from detops.data.folder import Folder
from detops.data.images import Box
from detops.data.names import role_of
from detops.data.problems import Kind, printable, refuse
from detops.data.records import Annotations, Record
from detops.data.samples import make_sample

_FORMATS = (coco, voc, yolo)


def read(
    path: str | os.PathLike[str],
    split: str | None = None,
    *,
    class_names: Sequence[str] | None = None,
    strict: bool = True,
) -> Dataset:
    """Reads a Pascal VOC, COCO or YOLO dataset. Images are measured, not yet decoded.

    Args:
        path: The dataset's folder, or one annotation file, or a YOLO `data.yaml`.
        split: One of `splits(path)`; `val` also finds `valid` or `val2017`. `None` reads all.
        class_names: A trained model's classes, which the labels are to index. Boxes of other
            classes are dropped and reported.
        strict: If false, a broken annotation file is left out and reported, not raised.

    Raises:
        ValueError: There is no dataset or no such split, or a file is broken or ambiguous.
    """
    folder = Folder(Path(path))
    format_name, (records, declared) = _parse(folder)
    records = _distinct(folder, records)
    if strict:
        _refuse_broken_files(folder)
    all_splits = _splits_of(records)
    used = {thing.name for record in records for thing in record.objects}
    names = tuple(dict.fromkeys([*declared, *sorted(used)]))
    _report_twins(folder, names)
    if class_names is not None:
        names = _known_classes(folder, class_names, used)
    _report_unlabelled(folder, records)
    if split is not None:
        records = _select(folder, records, _resolve(folder, split, all_splits))

    labels = {name: label for label, name in enumerate(names)}
    samples = []
    for record in records:
        with folder.reading(record.source):
            samples.append(make_sample(folder, record, labels))
    if strict:
        _refuse_broken_files(folder)
    problems = tuple(dict.fromkeys(folder.problems))
    return Dataset(tuple(samples), names, problems, format_name, all_splits)


def splits(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """The names of a dataset's splits, sorted; empty if it has none."""
    folder = Folder(Path(path))
    _, annotations = _parse(folder)
    _refuse_broken_files(folder)
    return _splits_of(annotations.records)


def _parse(folder: Folder) -> tuple[str, Annotations]:
    found = [(reader, files) for reader in _FORMATS if (files := reader.find(folder))]
    for place, (reader, files) in enumerate(found):
        annotations = reader.parse(folder, files)
        if annotations.records:
            for other, unread in found[place + 1 :]:
                cause = f"the dataset is read as {reader.NAME}, so no {other.NAME} file is read"
                folder.report(Kind.SKIPPED_FILE, unread[0], cause)
            return reader.NAME, annotations
        _refuse_broken_files(folder)
    hint = f" ({folder.problems[0]})" if folder.problems else ""
    raise ValueError(f"{folder.path}: found no Pascal VOC, COCO or YOLO annotations{hint}")


def _refuse_broken_files(folder: Folder) -> None:
    refuse([problem for problem in folder.problems if problem.kind is Kind.BROKEN_FILE])


def _splits_of(records: list[Record]) -> tuple[str, ...]:
    return tuple(sorted({split for record in records for split in record.splits}))


def _resolve(folder: Folder, split: str, known: tuple[str, ...]) -> str:
    if split in known:
        return split
    alike = [name for name in known if role_of(name) == role_of(split)]
    if len(alike) == 1 and not split[-1:].isdigit():
        return alike[0]
    choice = f"its splits are {', '.join(known)}" if known else "it has no splits"
    raise ValueError(printable(f"{folder.path} has no split {split!r}; {choice}"))


def _select(folder: Folder, records: list[Record], split: str) -> list[Record]:
    for record in records:
        if not record.splits:
            folder.report(Kind.SKIPPED_FILE, record.image, "it is in no split")
    return [record for record in records if split in record.splits]


def _known_classes(folder: Folder, names: Sequence[str], used: set[str]) -> tuple[str, ...]:
    if isinstance(names, str) or len(set(names)) < len(names):
        raise ValueError(f"`class_names` must be a list of distinct names, but is {names!r}")
    if used and used.isdisjoint(names):
        raise ValueError(f"{folder.path}: none of its classes {sorted(used)} is in {list(names)}")
    return tuple(names)


def _distinct(folder: Folder, records: list[Record]) -> list[Record]:
    """One record to an image. Splits may overlap, as long as they agree."""
    first: dict[Path, Record] = {}
    for record in records:
        other = first.setdefault(record.image, record)
        if other is record:
            continue
        twice = f"{record.image.name} is also annotated in {other.source}"
        if _contents(other) != _contents(record):
            folder.report(Kind.BROKEN_FILE, record.source, f"{twice}, with other boxes")
        elif record.splits <= other.splits:
            folder.report(Kind.SKIPPED_FILE, record.source, f"{twice}, with the same boxes")
        other.splits |= record.splits
    return list(first.values())


def _contents(record: Record) -> list[tuple[str, Box]]:
    return sorted((thing.name, thing.box) for thing in record.objects)


def _report_unlabelled(folder: Folder, records: list[Record]) -> None:
    if not folder.path.is_dir():
        return
    labelled = {record.image for record in records}
    homes = {image.parent for image in labelled}
    for image in folder.images:
        if image not in labelled and (image.parent in homes or folder.path == folder.root):
            folder.report(Kind.SKIPPED_FILE, image, "the image has no annotations")


def _report_twins(folder: Folder, names: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        if (twin := first.setdefault(name.casefold(), name)) != name:
            folder.report(Kind.ASSUMPTION, folder.path, f"{twin!r} and {name!r} are two classes")
