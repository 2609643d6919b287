"""COCO: one JSON file to a split."""

import functools
import json
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from detops.data.folder import Folder, decode, read_bytes
from detops.data.images import Box
from detops.data.masks import compact, is_outline
from detops.data.names import is_generic, parts_of, plain_split, split_in, telling
from detops.data.pairing import pair_images
from detops.data.problems import Kind, brief
from detops.data.progress import with_progress
from detops.data.records import (
    Annotations,
    Name,
    Object,
    Place,
    Record,
    around_rotated,
    bounds,
    class_name,
    flag,
    number,
    plain_numbers,
    stated_size,
)

NAME = "COCO"

_LISTS = ("images", "annotations", "categories")
_COCO_NAME = re.compile(r"instances|annotations|coco|^(train|val|valid|test)$", re.IGNORECASE)
_COCO_TEXT = re.compile(r"""["'](images|annotations)["']\s*:\s*\[""")
# Polygons are most of a file, and parsing their numbers would be most of the time.
_POLYGONS = re.compile(
    r'"segmentation"\s*:\s*\[\s*\[\s*[-\d][^]"]*+\](?:\s*,\s*\[[^]"]*+\])*+\s*\]'
)
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")

_Entry = dict[str, Any]


def find(folder: Folder) -> list[Path]:
    files = [file for files in folder.annotation_files(".json").values() for file in files]
    of_boxes = [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files
    if not any(file.name.startswith("instances_") for file in of_boxes):
        for file in sorted(set(files).difference(of_boxes)):
            folder.report(Kind.SKIPPED_FILE, file, "its name is that of another of COCO's tasks")
    return of_boxes


def parse(folder: Folder, files: list[Path]) -> Annotations:
    records, parents = [], set()
    classes: list[tuple[str, str]] = []
    for file in files:
        with folder.reading(file):
            if document := _document(folder, file):
                categories = _entries(document, "categories")
                own_classes = _classes(categories)
                records += _records(folder, file, document, own_classes)
                classes += own_classes.items()
                parents |= _parents(categories)
    unused = parents - {thing.name for record in records for thing in record.objects}
    names = [name for key, name in sorted(classes, key=_by_id) if name not in unused]
    records, unlabelled = pair_images(folder, records)
    return Annotations(records, names, unlabelled)


def _document(folder: Folder, file: Path) -> _Entry | None:
    """`None` for the other JSON files that lie about in datasets."""
    text = folder.text(file)
    if not (file == folder.path or _COCO_NAME.search(file.stem) or _COCO_TEXT.search(text)):
        if not text.strip():
            folder.report(Kind.SKIPPED_FILE, file, "it is empty")
        return None
    text = _POLYGONS.sub('"segmentation":true', text)
    try:
        document = _parse_json(text)
        needs_polygons = any(map(_has_only_polygons, document.get("annotations", ())))
    except (ValueError, TypeError):
        needs_polygons = True  # for the error to give its place in the file as it is
    if needs_polygons:
        document = _parse_json(folder.text(file), _without_mask)
    if missing := [key for key in _LISTS if key not in document]:
        folder.report(Kind.SKIPPED_FILE, file, f'it is not COCO: it has no "{missing[0]}"')
        return None
    return document


def _parse_json(text: str, shrink: Callable[[_Entry], object] | None = None) -> _Entry:
    try:
        document = json.loads(text, object_hook=shrink, strict=False)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    return document if isinstance(document, dict) else {}


def _has_only_polygons(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("segmentation") is True and not entry.get("bbox")


def _without_mask(entry: _Entry) -> _Entry:
    if "segmentation" in entry and entry.get("bbox"):
        entry["segmentation"] = is_outline(entry["segmentation"])
    return entry


class _Segmentations:
    """A file's masks, which it reads again when the first one is asked for."""

    _lock = threading.Lock()

    def __init__(self, file: Path) -> None:
        self._file, self._modified = file, file.stat().st_mtime_ns
        self._outlines: list[object] | None = None

    def __call__(self, positions: Sequence[int]) -> list[object]:
        def only_mask(entry: _Entry) -> object:
            return compact(entry.get("segmentation")) if "category_id" in entry else entry

        with self._lock:
            if self._outlines is None:
                if self._file.stat().st_mtime_ns != self._modified:
                    raise ValueError("it has changed since it was read")
                text, _ = decode(read_bytes(self._file))
                self._outlines = _parse_json(text, only_mask)["annotations"]
        return [self._outlines[position] for position in positions]


def _entries(document: _Entry, key: str) -> list[_Entry]:
    entries = document[key]
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError(f'"{key}" must be a list of objects, but is {brief(entries)}')
    return entries


def _id(entry: _Entry, key: str, where: str) -> str:
    """Ids are compared as text: 7, 7.0 and "7" are one, and none is too large."""
    value = entry.get(key)
    if not isinstance(value, int | float | str):
        raise ValueError(f'{where}: "{key}" must be an id, but is {brief(value)}')
    return str(value).strip().removesuffix(".0")


def _by_id(category: tuple[str, str]) -> tuple[int, str]:
    return (
        (int(category[0]), "")
        if re.fullmatch(r"-?\d{1,30}", category[0])
        else (10**30, category[0])
    )


def _classes(categories: list[_Entry]) -> dict[str, str]:
    """Names by id."""
    classes: dict[str, str] = {}
    for position, entry in enumerate(categories):
        where = f"categories[{position}]"
        key, name = _id(entry, "id", where), class_name(entry.get("name"), f'{where}: "name"')
        if classes.setdefault(key, name) != name:
            raise ValueError(f"category id {key} is both {classes[key]!r} and {name!r}")
    return classes


def _parents(categories: list[_Entry]) -> set[str]:
    """Roboflow lists the project itself as a category, the parent of all the others."""
    return {
        str(entry.get("supercategory"))
        for entry in categories
        if entry.get("supercategory") != entry["name"]
    }


def _records(folder: Folder, file: Path, document: _Entry, classes: dict[str, str]) -> list[Record]:
    split = _split_of(folder, file)
    place_of = functools.cache(functools.partial(_place, folder, file, split))
    outlines = _Segmentations(file)
    records: dict[str, Record] = {}
    for position, entry in enumerate(_entries(document, "images")):
        where = f"images[{position}]"
        if (key := _id(entry, "id", where)) in records:
            raise ValueError(f"{where}: the id {key} belongs to two images")
        named, name = _file_name(entry, where)
        records[key] = Record(
            file,
            place_of(named),
            [Name.of(name)],
            [],
            "annotations[{}]",
            stated_size(entry.get("width"), entry.get("height")),
            outlines=outlines,
            splits={split} if split else set(),
        )
    used_ids: dict[str, set[str]] = defaultdict(set)
    annotations = _entries(document, "annotations")
    for position, entry in enumerate(with_progress(annotations, f"reading {file.name}")):
        where = f"annotations[{position}]"
        if (category := _id(entry, "category_id", where)) not in classes:
            raise ValueError(f'{where}: "categories" has no id {category}')
        if record := records.get(key := _id(entry, "image_id", where)):
            record.objects.append(_object(entry, position, where, classes[category]))
            used_ids[classes[category]].add(category)
        else:
            folder.report(Kind.DROPPED_BOX, file, f'{where}: "images" has no id {key}')
        entry.clear()  # which frees as much memory as the object takes
    for name, ids in used_ids.items():
        if len(ids) > 1:
            cause = f"the categories {', '.join(sorted(ids))} are all {name!r}, and so one class"
            folder.report(Kind.ASSUMPTION, file, cause)
    return list(records.values())


def _split_of(folder: Folder, file: Path) -> str | None:
    """`cats_test.json` is a split beside `cats.json`; `test_tubes.json` beside `cups.json` not."""
    if plain := plain_split(file.stem) or folder.splits.split_of(file.parent):
        return plain
    split, words = split_in(file.stem)
    beside = [split_in(x.stem) for x in folder.files(".json").get(file.parent, []) if split]
    is_word = all(not x and set(others) - set(words) for x, others in beside if others != words)
    return None if is_word and any(others != words for _, others in beside) else split


def _file_name(entry: _Entry, where: str) -> tuple[str, str]:
    """The folders, and the name itself."""
    value = entry.get("file_name") or entry.get("coco_url")
    path = value.strip().replace("\\", "/") if isinstance(value, str) else ""
    folders, name = os.path.split(path)
    if not parts_of(name):
        raise ValueError(f'{where}: "file_name" must name a file, but is {brief(value)}')
    return folders, name


def _place(folder: Folder, file: Path, split: str | None, named: str) -> Place:
    """`file_name` starts at the JSON file's folder, or at one of the usual ones near it."""
    home = file.parent
    tops = [home, home.parent] if is_generic(home.name) and home != folder.root else [home]
    starts = []
    if split and split != folder.splits.split_of(home):
        starts = [
            top / x for top in tops[::-1] for x in (split, f"images/{split}", f"{split}/images")
        ]
    # CVAT names the file after the images' folder, and FiftyOne calls that `data`.
    subset = file.stem.removeprefix("instances_")
    starts += filter(folder.subfolders.__contains__, (top / "images" / subset for top in tops))
    starts += [*folder.mirrors(home), *tops]
    starts += [top / x for x in ("images", "data", subset) for top in tops]
    folders = [Path(os.path.normpath(start / named)) for start in starts]
    for outside in folders:
        if not outside.is_relative_to(folder.root) and os.path.isdir(outside):
            folder.add(outside, deep=False)
    return Place(home, tuple(dict.fromkeys(folders)), telling(parts_of(named)), split)


def _object(entry: _Entry, position: int, where: str, name: str) -> Object:
    crowd, ignore, mask = entry.get("iscrowd"), entry.get("ignore"), entry.get("segmentation")
    return Object(
        name,
        _box(entry, where),
        position,
        crowd=bool(crowd) and flag(crowd, f'{where}: "iscrowd"'),
        difficult=bool(ignore) and flag(ignore, f'{where}: "ignore"'),
        has_mask=mask is True or is_outline(mask),
    )


def _box(entry: _Entry, where: str) -> Box:
    values = entry.get("bbox")
    if isinstance(values, list) and len(values) == 4:
        x, y, width, height = plain_numbers(values) or (
            number(x, f'{where}: "bbox"') for x in values
        )
        box = x, y, x + width, y + height
        attributes = entry.get("attributes")  # CVAT's
        degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
        return around_rotated(box, number(degrees, f'{where}: "rotation"')) if degrees else box
    polygons = entry.get("segmentation")
    if isinstance(polygons, list) and polygons and all(map(_is_polygon, polygons)):
        what = f'{where}: "segmentation"'
        return bounds([number(value, what) for polygon in polygons for value in polygon])
    raise ValueError(f'{where}: "bbox" must be [x, y, width, height], but is {brief(values)}')


def _is_polygon(points: object) -> bool:
    return isinstance(points, list) and len(points) >= 6 and len(points) % 2 == 0
