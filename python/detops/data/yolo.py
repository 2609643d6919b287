"""YOLO: one text file to an image, with rows of `class centre_x centre_y width height`."""

import re
from pathlib import Path

from detops.data.folder import Folder
from detops.data.names import FileIndex, fold, is_image, parts_of
from detops.data.problems import Kind, brief
from detops.data.records import Annotations, Object, Record, bounds, number
from detops.data.split_lists import assign_splits, find_lists
from detops.data.yolo_settings import Settings, names_classes, read_settings

NAME = "YOLO"

_LABEL_FOLDER = re.compile(r"labels|obj_\w+_data", re.IGNORECASE)
_LARGEST_FRACTION = 1.5  # A box may stick out of its image, but larger numbers are pixels.


def find(folder: Folder) -> list[Path]:
    files = [file for file in folder.annotation_files(".txt") if not names_classes(file)]
    labels = [
        file
        for file in files
        if file == folder.path
        or file.name in folder.image_index
        or any(map(_LABEL_FOLDER.fullmatch, file.parent.parts[len(folder.root.parts) :]))
    ]
    if not labels:  # Without images, labels are still known by the class names beside them.
        homes = {file.parent for file in folder.files if names_classes(file)}
        labels = [file for file in files if file.parent in homes]
    lists = find_lists(folder)
    return [file for file in labels if file not in lists and file.stem.lower() != "readme"]


def parse(folder: Folder, files: list[Path]) -> Annotations:
    settings = read_settings(folder)
    records, labelled = [], set()
    for file in files:
        with folder.reading(file):
            name = file.stem if is_image(file.stem) else file.name
            image = folder.image_index.find(name, file)
            labelled.add(image)
            objects = [
                _object(folder, file, line, f"line {place}", settings)
                for place, line in folder.lines(file)
            ]
            records.append(Record(file, image or _expected(folder, file), objects, relative=True))
    if folder.path not in files:
        records += _backgrounds(folder, labelled)
    _assign_splits(folder, records, settings)
    if settings.class_names:
        return Annotations(records, list(settings.class_names.values()))
    folder.report(Kind.ASSUMPTION, folder.path, "no file names the classes; their numbers are used")
    used = {thing.name for record in records for thing in record.objects}
    return Annotations(records, sorted(used, key=int))


def _object(folder: Folder, file: Path, line: str, where: str, settings: Settings) -> Object:
    fields = re.split(r"\s*;\s*|,?\s+", line)
    label, *rest = fields if len(fields) > 1 else line.split(",")
    if len(rest) == 5 and not settings.has_keypoints:
        cause = f"{where}: the sixth value is taken for a score or track id, and ignored"
        folder.report(Kind.ASSUMPTION, file, cause)
    if len(rest) == 5 or settings.has_keypoints:
        rest = rest[:4]
    if len(rest) < 4 or len(rest) % 2:
        raise ValueError(
            f"{where} must be `class x y width height` or a class and a polygon, "
            f"but is {brief(line)}"
        )
    values = [number(value, f"{where}: a coordinate") for value in rest]
    if abs(largest := max(values, key=abs)) > _LARGEST_FRACTION:
        raise ValueError(f"{where}: {largest:g} is no fraction of the image's size, from 0 to 1")
    name = _class_of(label, where, settings.class_names)
    if len(values) > 4:
        return Object(name, bounds(values), where)
    x, y, width, height = values
    return Object(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), where)


def _class_of(label: str, where: str, names: dict[int, str]) -> str:
    index = number(label, f"{where}: the class")
    if index < 0 or not index.is_integer():
        raise ValueError(f"{where}: the class must be a whole number from 0, but is {label!r}")
    if names and int(index) not in names:
        raise ValueError(f"{where}: class {label} is not among the {len(names)} that have names")
    return names.get(int(index), str(int(index)))


def _expected(folder: Folder, file: Path) -> Path:
    """Where YOLO itself would look for a missing picture."""
    parts = file.parent.relative_to(folder.root).parts
    folders = ("images" if part == "labels" else part for part in parts)
    return folder.root.joinpath(*folders, file.stem + ".jpg")


def _backgrounds(folder: Folder, labelled: set[Path | None]) -> list[Record]:
    """By YOLO's convention, an image among labelled ones that has no file has no objects."""
    homes = {image.parent for image in labelled if image}
    bare = [path for path in folder.images if path.parent in homes and path not in labelled]
    for image in bare:
        folder.report(Kind.ASSUMPTION, image, "it has no label file, so it shows no objects")
    return [Record(image, image, [], relative=True) for image in bare]


def _assign_splits(folder: Folder, records: list[Record], settings: Settings) -> None:
    """The settings name folders or lists; without them, the files' own names tell."""
    texts = FileIndex((file for file in folder.files if file.suffix.lower() == ".txt"), folder.root)
    declared = []
    for split, place in settings.splits:
        if not place.lower().endswith(".txt"):
            for record in records:
                if _is_within(record.image.parent.parts[len(folder.root.parts) :], place):
                    record.splits.add(split)
            continue
        with folder.reading(folder.path):
            if file := texts.find(place, folder.root / "data.yaml"):
                declared.append((file, split))
    others = [entry for entry in find_lists(folder).items() if entry[0] not in dict(declared)]
    assign_splits(folder, records, declared + others)


def _is_within(folders: tuple[str, ...], place: str) -> bool:
    """Whether `folders`, from the dataset's root, lead into `place`, which may start elsewhere."""
    found, wanted = (fold("/".join(["", *parts, ""])) for parts in (folders, parts_of(place)))
    return wanted in found or (len(folders) > 1 and wanted.endswith(found))
