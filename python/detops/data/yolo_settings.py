"""The files that say what a YOLO dataset's classes and splits are."""

from dataclasses import dataclass, field
from pathlib import Path

import yaml

from detops.data.folder import Folder
from detops.data.problems import Kind, brief
from detops.data.records import class_name

_YAML = (".yaml", ".yml")
_NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")


@dataclass
class Settings:
    class_names: dict[int, str]
    splits: list[tuple[str, str]] = field(default_factory=list)  # (name, folder or list file)
    has_keypoints: bool = False


def names_classes(file: Path) -> bool:
    return file.name.lower() in _NAME_FILES or file.suffix.lower() == ".names"


def read_settings(folder: Folder) -> Settings:
    """From a YAML file, or else a list of names. One split's folder has them just above it."""
    above = [folder.root.parent / name for name in ("data.yaml", "obj.names", "classes.txt")]
    for candidates in (
        [folder.path] if folder.path.suffix.lower() in _YAML else [],
        [file for file in folder.files if file.suffix.lower() in _YAML],
        [file for file in folder.files if names_classes(file)],
        [file for file in above if file.is_file()],
    ):
        found = {}
        for file in candidates:
            with folder.reading(file):
                if settings := _read(folder, file):
                    found[file] = settings
        if found:
            return _agreed(folder, found)
    return Settings({})


def _agreed(folder: Folder, found: dict[Path, Settings]) -> Settings:
    first, *others = found
    for other in others:
        with folder.reading(other):
            if found[other].class_names != found[first].class_names:
                raise ValueError(f"its classes differ from those in {first}")
    return found[first]


def _read(folder: Folder, file: Path) -> Settings | None:
    if file.suffix.lower() not in _YAML:
        names = [class_name(line, f"line {number}") for number, line in folder.lines(file)]
        if not names:
            folder.report(Kind.SKIPPED_FILE, file, "it lists no classes")
            return None
        return Settings(dict(enumerate(names)))
    try:
        # The base loader leaves every value as text, so a class called "no" is not False.
        document = yaml.load(folder.text(file).expandtabs(), yaml.BaseLoader)
    except (yaml.YAMLError, OverflowError) as error:  # The latter from an escape past Unicode.
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict) or "names" not in document:
        return None
    splits = []
    for split in ("train", "val", "valid", "test"):
        places = document.get(split)
        places = places if isinstance(places, list) else [places]
        splits += [(split, place) for place in places if place and isinstance(place, str)]
    return Settings(_class_names(document["names"]), splits, "kpt_shape" in document)


def _class_names(names: object) -> dict[int, str]:
    if isinstance(names, list):
        numbered = list(enumerate(names))
    elif isinstance(names, dict) and all(key.isdecimal() for key in names):
        numbered = sorted({int(key): name for key, name in names.items()}.items())
    else:
        raise ValueError(f"`names` must be a list or numbered names, but is {brief(names)}")
    if not numbered:
        raise ValueError("`names` lists no classes")
    return {index: class_name(name, f"`names` entry {index}") for index, name in numbered}
