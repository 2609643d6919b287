"""From a path to a dataset: which format, which split, which classes."""

import gc
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from detops.data import coco, voc, yolo
from detops.data.dataset import Dataset
from detops.data.folder import Folder
from detops.data.names import is_generic, role_of, split_in
from detops.data.problems import FileError, Kind, Problem, brief, printable, refuse
from detops.data.progress import with_progress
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
    return Reader(path, strict=strict).read(split, class_names)


def splits(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """The names of a dataset's splits, sorted; empty if it has none."""
    return Reader(path).splits


class Reader:
    """A dataset's annotations, parsed once for however many splits are then read."""

    def __init__(self, path: str | os.PathLike[str], *, strict: bool = True) -> None:
        with _without_garbage_collection():
            self._folder = folder = Folder(Path(path))
            self._format, annotations = _parse(folder)
            self._records = _distinct(folder, annotations.records)
        self._strict = strict
        if strict:
            _refuse_broken_files(folder.problems)
        self.splits = tuple(sorted({split for record in self._records for split in record.splits}))
        self._used = {thing.name for record in self._records for thing in record.objects}
        self._class_names = tuple(dict.fromkeys([*annotations.class_names, *sorted(self._used)]))
        _report_twins(folder, self._class_names)
        _report_unlabelled(folder, self._records, annotations.unlabelled)
        _report_mixed_splits(folder, self._records)
        if not annotations.is_one_dataset:
            _report_several_datasets(folder, self._records)

    def read(self, split: str | None = None, class_names: Sequence[str] | None = None) -> Dataset:
        """As the function `read`."""
        problems, records, names = list(self._folder.problems), self._records, self._class_names
        if class_names is not None:
            names = _known_classes(self._folder, class_names, self._used)
        if split is not None:
            split = _resolve(self._folder, split, self.splits)
            problems += self._left_out(split)
            records = [record for record in records if split in record.splits]
        labels, samples = {name: label for label, name in enumerate(names)}, []
        with _without_garbage_collection():
            for record in with_progress(records, "measuring images"):
                try:
                    samples.append(make_sample(record, labels, problems))
                except FileError as error:
                    problems.append(error.problem)
        if self._strict:
            _refuse_broken_files(problems)
        problems = list(dict.fromkeys(problems))
        return Dataset(tuple(samples), names, tuple(problems), self._format, self.splits)

    def _left_out(self, split: str) -> Iterator[Problem]:
        """What one might expect to find in `split`."""
        for other in self.splits:
            if other != split and role_of(other) == role_of(split):
                cause = f"{other!r} is a split of its own, and is not read with {split!r}"
                yield Problem(Kind.SKIPPED_FILE, self._folder.path, cause)
        for record in self._records:
            if not record.splits:
                yield Problem(Kind.SKIPPED_FILE, record.image, "it is in no split")


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A large dataset is millions of objects, none of them garbage, and each pass visits all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _parse(folder: Folder) -> tuple[str, Annotations]:
    found = [(reader, files) for reader in _FORMATS if (files := reader.find(folder))]
    for position, (reader, files) in enumerate(found):
        annotations = reader.parse(folder, files)
        if annotations.records:
            for other, unread in found[position + 1 :]:
                cause = f"the dataset is read as {reader.NAME}, so no {other.NAME} file is read"
                folder.report(Kind.SKIPPED_FILE, unread[0], cause)
            return reader.NAME, annotations
        _refuse_broken_files(folder.problems)
    hint = f" ({folder.problems[0]})" if folder.problems else ""
    raise ValueError(f"{folder.path}: found no Pascal VOC, COCO or YOLO annotations{hint}")


def _refuse_broken_files(problems: list[Problem]) -> None:
    refuse([problem for problem in dict.fromkeys(problems) if problem.kind is Kind.BROKEN_FILE])


def _resolve(folder: Folder, split: str, known: tuple[str, ...]) -> str:
    if split in known:
        return split
    alike = [name for name in known if role_of(name) == role_of(split)]
    if len(alike) == 1 and not split[-1:].isdigit():
        return alike[0]
    choice = f"its splits are {', '.join(known)}" if known else "it has no splits"
    raise ValueError(printable(f"{folder.path} has no split {split!r}; {choice}"))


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
        if other.contents() != record.contents():
            folder.report(Kind.BROKEN_FILE, record.source, f"{twice}, with other boxes")
        elif record.splits <= other.splits:
            folder.report(Kind.SKIPPED_FILE, record.source, f"{twice}, with the same boxes")
        other.splits |= record.splits
    return list(first.values())


def _report_unlabelled(folder: Folder, records: list[Record], images: Sequence[Path]) -> None:
    """If the user named a part of the dataset, only those images that lie among its own."""
    if images and (folder.path.is_dir() or folder.is_yaml):
        homes = {record.image.parent for record in records}
        for image in images:
            if folder.path == folder.root or image.parent in homes:
                folder.report(Kind.SKIPPED_FILE, image, "the image has no annotations")


def _report_several_datasets(folder: Folder, records: list[Record]) -> None:
    """A dataset starts just above its folders of labels or its splits, or at its COCO file."""
    tops = set()
    for home, suffix in {(record.place.home, record.source.suffix.lower()) for record in records}:
        parts = folder.parts(home)
        starts = (
            depth
            for depth, part in enumerate(parts)
            if is_generic(part) or folder.splits.split_of(folder.root.joinpath(*parts[: depth + 1]))
        )
        tops.add(parts[: next(starts, None if suffix == ".json" else 0)])
    if len(tops) > 1:
        names = brief(sorted("/".join(top) or "." for top in tops))
        cause = f"it holds {len(tops)} datasets, which are read as one: {names}"
        folder.report(Kind.ASSUMPTION, folder.path, cause)


def _report_mixed_splits(folder: Folder, records: list[Record]) -> None:
    """Splits that share images, and files or folders of several names that make up one split."""
    shared = Counter(tuple(sorted(x.splits)) for x in records if len(x.splits) > 1)
    for splits, count in shared.items():
        if (roles := set(map(role_of, splits))) >= {"train"} and roles & {"val", "test"}:
            folder.report(Kind.ASSUMPTION, folder.path, f"{count} images are in each of {splits}")
    names = defaultdict(set)
    for split, source in {
        (x.place.split, x.source.with_suffix("") if x.source.suffix == ".json" else x.place.home)
        for x in records
    }:
        if name := next((x for x in folder.parts(source) if split_in(x)[0] == split), None):
            names[split].add(name)
    for split, parts in names.items():
        if split and len(parts) > 1:
            cause = f"{brief(sorted(parts))} are read as one split, {split!r}"
            folder.report(Kind.ASSUMPTION, folder.path, cause)


def _report_twins(folder: Folder, names: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        if (twin := first.setdefault(name.casefold(), name)) != name:
            folder.report(Kind.ASSUMPTION, folder.path, f"{twin!r} and {name!r} are two classes")
