"""A YOLO dataset's `data.yaml`: its classes, and where its splits' images are."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from detops.data.folder import Folder
from detops.data.names import fold, parts_of, plain_split, split_in
from detops.data.problems import brief
from detops.data.records import class_name

_ALWAYS_LISTED = "../test/images"  # by Roboflow, whether or not there are any


@dataclass(eq=False)
class Settings:
    """What a YAML file or a list of class names says.

    Attributes:
        file: That file.
        class_names: By number.
        has_keypoints: Whether rows go on after their box.
        names_places: Whether the file says where its images are, be they here or not.
        places: Each split's folders or lists, as far as they are here.
        missing: The others.
        base: The folder that those start from.
        is_moved: Whether they are somewhere else than the file says.
    """

    file: Path
    class_names: dict[int, str]
    has_keypoints: bool = False
    names_places: bool = False
    places: list[tuple[str, Path]] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    base: Path = Path()
    is_moved: bool = False


def read_yaml(folder: Folder, file: Path) -> Settings | None:
    """None if it is about something else."""
    try:
        # The base loader leaves every value as text, so a class called "no" is not False.
        document = yaml.load(folder.text(file).expandtabs(), yaml.BaseLoader)
    except (yaml.YAMLError, OverflowError) as error:  # The latter from an escape past Unicode.
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        return None
    stated = [
        (split, place)
        for split, value in document.items()
        if split_in(split)[0] == split
        for place in (value if isinstance(value, list) else [value])
        if place and isinstance(place, str)
    ]
    if "names" not in document and not (stated and ("nc" in document or file == folder.path)):
        return None
    names = _class_names(document["names"]) if "names" in document else {}
    settings = Settings(file, names, "kpt_shape" in document, bool(stated), base=file.parent)

    path = document["path"] if isinstance(document.get("path"), str) else ""
    path = os.path.expanduser(path.replace("\\", "/"))
    # Trainers take `path` from their own folder, or from their `datasets`.
    tops = (file.parent, file.parent.parent, file.parent / "datasets")
    bases = [Path(os.path.normpath(top / path)) for top in tops if path]
    base = next(filter(os.path.isdir, bases), None if path else file.parent)
    if base is None and "download" in document and file != folder.path:
        return settings  # A trainer's example, whose dataset has not been downloaded.
    starts = [base or file.parent]
    if file == folder.path or file.parent.parent == folder.root:  # as in cfg/data.yaml
        starts.append(file.parent.parent)
    for start in starts:
        if found := _find_all(start, [place for _, place in stated]):
            settings.places = [(split, found[place]) for split, place in stated if place in found]
            settings.missing = [x for _, x in stated if x not in found and x != _ALWAYS_LISTED]
            settings.base, settings.is_moved = start, start != base
            break
    return settings


def _find_all(base: Path, places: list[str]) -> dict[str, Path]:
    """Where each place leads from `base`, or else its longest ending that still names the split."""
    stated = {x: Path(os.path.normpath(base / x.replace("\\", "/"))) for x in places}
    # Roboflow writes ../train/images for ./train/images.
    from_below = any(x.startswith("..") and _descend(base, parts_of(x)) for x in places)
    found = {
        place: path
        for place, path in stated.items()
        if os.path.exists(path) and not (from_below and place.startswith(".."))
    }
    for place in places:
        if place not in found:
            parts = parts_of(place)
            last = max((n for n, x in enumerate(parts) if plain_split(x)), default=len(parts) - 1)
            ending = next(filter(None, (_descend(base, parts[n:]) for n in range(last + 1))), None)
            # What is left of `holdout/images` must not be the training images.
            if ending and not any(path.is_relative_to(ending) for path in found.values()):
                found[place] = ending
    return found


def _descend(folder: Path, parts: list[str]) -> Path | None:
    """In any letter case."""
    for part in parts:
        names = os.listdir(folder) if folder.is_dir() else []
        if part not in names:
            part = next((name for name in sorted(names) if fold(name) == fold(part)), "")
        if not part:
            return None
        folder /= part
    return folder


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
