"""COCO: one JSON file to a split."""

import json
import re
from pathlib import Path
from typing import Any

from detops.data.folder import Folder
from detops.data.images import Box
from detops.data.names import parts_of, split_in
from detops.data.problems import Kind, brief
from detops.data.records import (
    Annotations,
    Object,
    Record,
    bounds,
    class_name,
    flag,
    number,
    stated_size,
)

NAME = "COCO"

_LISTS = ("images", "annotations", "categories")
_COCO_NAME = re.compile(r"instances|annotations|coco|^(train|val|valid|test)$", re.IGNORECASE)
_COCO_TEXT = re.compile(r"""["'](images|annotations)["']\s*:\s*\[""")
_OTHER_TASKS = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_")

_Entry = dict[str, Any]


def find(folder: Folder) -> list[Path]:
    files = folder.annotation_files(".json")
    return [file for file in files if not file.name.startswith(_OTHER_TASKS)] or files


def parse(folder: Folder, files: list[Path]) -> Annotations:
    records, names = [], []
    for file in files:
        with folder.reading(file):
            if document := _document(folder, file):
                categories = _entries(document, "categories")
                classes = _classes(categories)
                records += _records(folder, file, document, classes)
                parents = _parents(categories)
                names += [name for name in classes.values() if name not in parents]
    return Annotations(records, names)


def _document(folder: Folder, file: Path) -> _Entry | None:
    """`None` for the other JSON files that lie about in datasets."""
    text = folder.text(file)
    if not (file == folder.path or _COCO_NAME.search(file.stem) or _COCO_TEXT.search(text)):
        if not text.strip():
            folder.report(Kind.SKIPPED_FILE, file, "it is empty")
        return None
    document = _parse_json(text)
    if missing := [key for key in _LISTS if key not in document]:
        folder.report(Kind.SKIPPED_FILE, file, f'it is not COCO: it has no "{missing[0]}"')
        return None
    return document


def _parse_json(text: str) -> _Entry:
    try:
        document = json.loads(text, object_hook=_without_mask, strict=False)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    return document if isinstance(document, dict) else {}


def _without_mask(entry: _Entry) -> _Entry:
    """Masks are most of a file, so they are let go as it is parsed."""
    if entry.get("bbox"):
        entry.pop("segmentation", None)
    return entry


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


def _classes(categories: list[_Entry]) -> dict[str, str]:
    """Names by id, in the order of the ids."""
    classes: dict[str, str] = {}
    for place, entry in enumerate(categories):
        where = f"categories[{place}]"
        key, name = _id(entry, "id", where), class_name(entry.get("name"), f'{where}: "name"')
        if classes.setdefault(key, name) != name:
            raise ValueError(f"category id {key} is both {classes[key]!r} and {name!r}")
    return dict(sorted(classes.items(), key=lambda item: (len(item[0]), item[0])))


def _parents(categories: list[_Entry]) -> set[str]:
    """Roboflow lists the project itself as a category, the parent of all the others."""
    return {
        str(entry.get("supercategory"))
        for entry in categories
        if entry.get("supercategory") != entry["name"]
    }


def _records(folder: Folder, file: Path, document: _Entry, classes: dict[str, str]) -> list[Record]:
    split = split_in([file.stem]) or folder.split_of(file)
    records: dict[str, Record] = {}
    for place, entry in enumerate(_entries(document, "images")):
        where = f"images[{place}]"
        if (key := _id(entry, "id", where)) in records:
            raise ValueError(f"{where}: the id {key} belongs to two images")
        records[key] = Record(
            file,
            _image(folder, file, entry, where),
            [],
            stated_size(entry.get("width"), entry.get("height")),
            splits={split} if split else set(),
        )
    for place, entry in enumerate(_entries(document, "annotations")):
        where = f"annotations[{place}]"
        if record := records.get(key := _id(entry, "image_id", where)):
            record.objects.append(_object(entry, where, classes))
        else:
            folder.report(Kind.DROPPED_BOX, file, f'{where}: "images" has no id {key}')
    return list(records.values())


def _image(folder: Folder, file: Path, entry: _Entry, where: str) -> Path:
    name = entry.get("file_name") or entry.get("coco_url")
    if not isinstance(name, str) or not (parts := parts_of(name.strip())):
        raise ValueError(f'{where}: "file_name" must name a file, but is {brief(name)}')
    if found := folder.image_index.find(name.strip(), file):
        return found
    split = split_in([file.stem])
    return (folder.root / split if split else file.parent).joinpath(*parts)


def _object(entry: _Entry, where: str, classes: dict[str, str]) -> Object:
    if (key := _id(entry, "category_id", where)) not in classes:
        raise ValueError(f'{where}: "categories" has no id {key}')
    return Object(
        classes[key],
        _box(entry, where),
        where,
        crowd=flag(entry.get("iscrowd"), f'{where}: "iscrowd"'),
        difficult=flag(entry.get("ignore"), f'{where}: "ignore"'),
    )


def _box(entry: _Entry, where: str) -> Box:
    match entry:
        case {"bbox": [_, _, _, _] as values}:
            x, y, width, height = (number(value, f'{where}: "bbox"') for value in values)
            return x, y, x + width, y + height
        case {"segmentation": [_, *_] as polygons} if all(map(_is_polygon, polygons)):
            what = f'{where}: "segmentation"'
            return bounds([number(value, what) for polygon in polygons for value in polygon])
    found = brief(entry.get("bbox"))
    raise ValueError(f'{where}: "bbox" must be [x, y, width, height], but is {found}')


def _is_polygon(points: object) -> bool:
    return isinstance(points, list) and len(points) >= 6 and len(points) % 2 == 0
