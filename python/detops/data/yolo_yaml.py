"""A YOLO dataset's `data.yaml`: its classes, and where its splits' images are."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from detops.data.folder import Folder
from detops.data.names import fold, parts_of, plain_split, split_in
from detops.data.problems import brief
from detops.data.records import class_name


@dataclass(eq=False)
class Settings:
    """What a YAML file or a list of class names says.

    Attributes:
        file: That file.
        class_names: By number.
        has_keypoints: Whether rows go on after their box.
        names_places: Whether the file says where its images are, be they here or not.
        places: Each split's folders or lists, as far as they are here.
        base: The folder that those start from.
        is_moved: Whether they are somewhere else than the file says.
    """

    file: Path
    class_names: dict[int, str]
    has_keypoints: bool = False
    names_places: bool = False
    places: list[tuple[str, Path]] = field(default_factory=list)
    base: Path = Path()
    is_moved: bool = False


def read_yaml(folder: Folder, file: Path) -> Settings | None:
    """None if it is about something else."""
    try:
        # The base loader leaves every value as text, so a class called "no" is not False.
        document = yaml.load(folder.text(file).expandtabs(), yaml.BaseLoader)
    except (yaml.YAMLError, OverflowError) as error:  # The latter from an escape past Unicode.
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict) or "names" not in document:
        return None
    stated = [
        (split, place)
        for split, value in document.items()
        if split_in(split)[0] == split
        for place in (value if isinstance(value, list) else [value])
        if place and isinstance(place, str)
    ]
    names = _class_names(document["names"])
    settings = Settings(file, names, "kpt_shape" in document, bool(stated), base=file.parent)
    path = document["path"] if isinstance(document.get("path"), str) else ""
    base = Path(os.path.normpath(file.parent / os.path.expanduser(path.replace("\\", "/"))))
    bases = [base] if path and os.path.isdir(base) else [file.parent]
    if file == folder.path or file.parent.parent == folder.root:  # as in cfg/data.yaml
        bases.append(file.parent.parent)
    for start in bases:
        if places := [(split, x) for split, place in stated if (x := _find(start, place))]:
            settings.places, settings.base, settings.is_moved = places, start, start != base
            break
    return settings


def _find(base: Path, place: str) -> Path | None:
    """Where `place` leads from `base`, or else its longest ending that still names the split."""
    parts = parts_of(place)
    stated = Path(os.path.normpath(base / place.replace("\\", "/")))
    # Roboflow writes ../train/images for ./train/images, so that ending is tried first.
    if os.path.exists(stated) and not place.startswith(".."):
        return stated
    last_split = max(
        (n for n, part in enumerate(parts) if plain_split(part)), default=len(parts) - 1
    )
    endings = (_descend(base, parts[start:]) for start in range(last_split + 1))
    return next(endings, None) or (
        stated if os.path.exists(stated) else next(filter(None, endings), None)
    )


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
