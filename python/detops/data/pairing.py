"""Which image each label belongs to. docs/datasets.md has the rules as a table."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from detops.data.folder import Folder
from detops.data.images import COMMON_SUFFIXES
from detops.data.names import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    fold,
    is_generic,
    plain_split,
    role_of,
    telling,
)
from detops.data.problems import Kind, brief
from detops.data.records import Name, Place, Record

_VOC_MASK_FOLDERS = {"segmentationclass", "segmentationobject"}


class FileIndex:
    """Files by folder and by name. Each method is one rule, and returns the files that fit it."""

    def __init__(
        self, folder: Folder, files: Mapping[Path, Iterable[Path]], label_homes: Iterable[Path] = ()
    ) -> None:
        self._folder = folder
        self._stems: dict[Path, dict[str, list[Path]]] = {}
        self._homes: dict[str, list[Path]] = defaultdict(list)  # the folders that have each stem
        self._by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        for home, paths in files.items():
            stems = self._stems[home] = {}
            for path in paths:
                stems.setdefault(fold(path.stem), []).append(path)
            for stem in stems:
                self._homes[stem].append(home)
            for ending in _endings(telling(folder.parts(home))):
                self._by_ending[ending].append(home)
        self._enclosing = {above for home in files for above in (home, *home.parents)}
        self.mask_folders = set(filter(self._holds_masks, files))
        self._roles = folder.splits.roles()
        self._dataset_of = functools.cache(self._find_dataset)
        self._datasets = set(map(self._dataset_of, label_homes))
        self._in_dataset = functools.cache(self._is_in_dataset)
        self._named_as: dict[Path, set[tuple[str, ...]]] = defaultdict(set)
        self._named_folders = functools.cache(self._find_named_folders)
        self._free_folders = functools.cache(self._find_free_folders)

    def reserve(self, found: Iterable[tuple[Place, Path]]) -> None:
        """A folder that labels name is then not taken for another that other labels name."""
        for place, file in found:
            if place.named and not place.is_hint:
                self._named_as[file.parent].add(place.named)
        self._named_folders.cache_clear()
        self._free_folders.cache_clear()

    def has_folder(self, folder: Path) -> bool:
        return folder in self._stems

    def exactly(self, place: Place, name: Name) -> list[Path]:
        """Where the format puts it, and spelled as the label has it."""
        files = self.as_stated(place, name._replace(suffix=""))
        return [x for x in files if x.stem == name.stem and name.suffix in ("", x.suffix)]

    def as_stated(self, place: Place, name: Name) -> list[Path]:
        """Where the format puts it, in any letter case and with any extension."""
        stem = fold(name.stem)
        for folder in place.folders:
            found = self._stems.get(folder, {}).get(stem)
            # Among the labels, `a.png` may be the mask of `a.jpg`.
            if found and not (name.suffix and fold(folder.name) in LABEL_FOLDERS):
                return found
        return []

    def in_named_folder(self, place: Place, name: Name) -> list[Path]:
        """In the folders whose paths end most like the one that the label names."""
        stem, named = fold(name.stem), self._named_folders(place)
        homes = self._homes.get(stem, [])
        shorter = named if len(named) < len(homes) else filter(named.__contains__, homes)
        return [file for home in shorter for file in self._stems[home].get(stem, [])]

    def anywhere(self, place: Place, name: Name) -> list[Path]:
        """By its name alone, unless the folder that the label names is here."""
        if self._named_folders(place):
            return []
        stem, role = fold(name.stem), place.split and role_of(place.split)
        names_another = bool(place.named) and not place.is_hint
        homes = self._free_folders(stem, self._dataset_of(place.home), role, names_another)
        return [file for home in homes for file in self._stems[home][stem]]

    def _find_dataset(self, home: Path) -> Path:
        """The nearest folder around a label that holds any of the files."""
        for above in (home, *home.parents):
            if above in self._enclosing and (
                above == self._folder.root or not is_generic(above.name)
            ):
                return above
        return home

    def _is_in_dataset(self, home: Path, dataset: Path) -> bool:
        """Not if it belongs to another dataset inside that one. Splits are no datasets."""
        for above in (home, *home.parents):
            if above == dataset:
                return True
            if above in self._datasets and not self._folder.splits.split_of(above):
                return False
        return False

    def _find_named_folders(self, place: Place) -> dict[Path, None]:
        dataset, role = self._dataset_of(place.home), place.split and role_of(place.split)
        endings = _endings(place.named)
        for ending in endings:
            homes = (
                home
                for home in self._by_ending.get(ending, [])
                if self._in_dataset(home, dataset)
                and (home not in self._named_as or not self._named_as[home].isdisjoint(endings))
            )
            if found := self._of_split(homes, None if any(map(plain_split, ending)) else role):
                return dict.fromkeys(found)
        return {}

    def _find_free_folders(
        self, stem: str, dataset: Path, role: str | None, names_another: bool
    ) -> list[Path]:
        return self._of_split(
            (
                home
                for home in self._homes.get(stem, [])
                if self._in_dataset(home, dataset)
                and home not in self.mask_folders
                and not (names_another and home in self._named_as)
            ),
            role,
        )

    def _of_split(self, homes: Iterable[Path], role: str | None) -> list[Path]:
        """Splits often number their images alike. But one without a folder may use another's."""
        roles = {home: self._folder.splits.role_of(home) for home in homes}
        if role is None or role not in self._roles:
            return list(roles)
        own = [home for home in roles if roles[home] == role]
        return own or [home for home in roles if roles[home] is None]

    def _holds_masks(self, home: Path) -> bool:
        """Unlike a class called `masks`, segmentation masks have the names of other images."""
        parts = set(map(fold, self._folder.parts(home)))
        if "masks" in parts and parts.isdisjoint(IMAGE_FOLDERS):
            return any(len(self._homes[stem]) > 1 for stem in self._stems[home])
        return not parts.isdisjoint(_VOC_MASK_FOLDERS)


def pair_images(folder: Folder, records: list[Record]) -> tuple[list[Record], list[Path]]:
    """Sets each record's image. Returns the unambiguous records, and the images without one."""
    index = FileIndex(folder, folder.images, {record.place.home for record in records})
    pairing = _Pairing(folder, records)
    pairing.apply(index.exactly, names=1)
    pairing.apply(index.as_stated)
    in_use = {(record.place.home, image.parent) for image, record in pairing.owners.items()}
    has_its_folder = functools.cache(lambda place: _has_its_folder(index, place, in_use))
    missing = [record for record in pairing.waiting if has_its_folder(record.place)]
    pairing.waiting = [record for record in pairing.waiting if not has_its_folder(record.place)]
    moved = list(pairing.waiting)
    for fallback in (index.in_named_folder, index.anywhere):
        if pairing.waiting:
            index.reserve((owner.place, image) for image, owner in pairing.owners.items())
            pairing.apply(fallback)
    _report_doubts(folder, [record for record in moved if record.image in pairing.owners])
    for record in missing + pairing.waiting:
        home = next(filter(index.has_folder, record.place.folders), record.place.folders[0])
        record.image = home / (record.names[0].stem + (record.names[0].suffix or ".jpg"))

    others = []
    for home, images in folder.images.items():
        free = [image for image in images if image not in pairing.owners]
        if len(free) < len(images) or home not in index.mask_folders:
            others += free
        elif fold(home.name) not in _VOC_MASK_FOLDERS:
            folder.report(Kind.SKIPPED_FILE, home, "its images are taken for segmentation masks")
    return [record for record in records if record not in pairing.ambiguous], others


class _Pairing:
    """A rule sees what earlier rules have left, so the order of the records does not matter."""

    def __init__(self, folder: Folder, records: list[Record]) -> None:
        self._folder, self.waiting = folder, records
        self.owners: dict[Path, Record] = {}
        self.ambiguous: set[Record] = set()

    def apply(self, rule: Callable[[Place, Name], list[Path]], names: int = 2) -> None:
        """Tries the rule on all records' first names, and then on their second ones."""
        for choice in range(names):
            found, left = [], []
            for record in self.waiting:
                files = rule(record.place, record.names[choice]) if record.names[choice:] else []
                if not (files := [file for file in files if self._is_free(file, record)]):
                    left.append(record)
                    continue
                try:
                    record.image = only_one(files, record.names[choice])
                    found.append(record)
                except ValueError as error:
                    self._folder.report(Kind.BROKEN_FILE, record.source, str(error))
                    self.ambiguous.add(record)
            self.owners = {record.image: record for record in found} | self.owners
            self.waiting = left

    def _is_free(self, file: Path, record: Record) -> bool:
        """Overlapping splits, such as train and trainval, label one image twice."""
        return file not in self.owners or self.owners[file].contents() == record.contents()


def only_one(files: list[Path], name: Name) -> Path:
    """The file that is spelled most like `name`. ValueError if there are several."""
    if len(files) > 1 and len({file.parent for file in files}) == 1:
        for fits in (
            lambda file: file.suffix.lower() == name.suffix.lower(),
            lambda file: file.stem == name.stem,
            lambda file: file.suffix == name.suffix,
            lambda file: (
                file.suffix.lower() in COMMON_SUFFIXES
            ),  # beside the HEIC that it came from
        ):
            files = list(filter(fits, files)) or files
    for other in files[1:]:
        if os.path.realpath(other) != os.path.realpath(files[0]):
            raise ValueError(f"{name.stem + name.suffix!r} could mean {files[0]} or {other}")
    return files[0]


def _report_doubts(folder: Folder, moved: list[Record]) -> None:
    """Moved images may only be namesakes if they lie scattered, or among those held out."""
    homes: dict[Place, set[Path]] = defaultdict(set)
    for record in moved:
        homes[record.place].add(record.image.parent)
    for place, found in homes.items():
        roles = list(map(folder.splits.role_of, found))
        held_out = role_of(place.split or "") == "train" and {"val", "test"}.intersection(roles)
        scattered = len(roles) > 1 and (None in roles or len(set(roles)) == 1)
        if scattered or (held_out and not place.named):
            names = brief(sorted("/".join(folder.parts(home)) for home in found))
            cause = f"its images are not where it says; those of their names in {names} are taken"
            folder.report(Kind.ASSUMPTION, place.home, cause)


def _has_its_folder(index: FileIndex, place: Place, in_use: set[tuple[Path, Path]]) -> bool:
    """A stray image beside or above the labels does not make that folder theirs."""
    return any(
        (place.home, folder) in in_use
        if place.home.is_relative_to(folder)
        else index.has_folder(folder)
        for folder in place.folders
    )


def _endings(folders: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The longest first. An empty name stands for the start of the path."""
    return [("", *folders)[start:] for start in range(len(folders) + 1)] if folders else []
