"""Which file gives the classes and the splits of each folder of YOLO labels."""

import functools
from collections import Counter
from pathlib import Path

from detops.data.folder import YAML_SUFFIXES, Folder
from detops.data.names import IMAGE_FOLDERS, fold, plain_split
from detops.data.problems import Kind
from detops.data.records import class_name
from detops.data.yolo_yaml import Settings, read_yaml

_NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
# Unlike a trainer's coco128.yaml or coco.names, these are written for the dataset that they are in.
_USUAL_FILES = (
    "data.yaml",
    "data.yml",
    "dataset.yaml",
    "classes.txt",
    "classes.names",
    "obj.names",
)
_DARKNET_EXAMPLES = ("9k.names", "coco.names", "openimages.names", "voc.names")


def names_classes(file: Path) -> bool:
    return file.name.lower() in _NAME_FILES or file.suffix.lower() == ".names"


class SettingsFiles:
    """Reads a dataset's YAML files and lists of names, and has `folder` list what they point to."""

    def __init__(self, folder: Folder, follow_any: bool) -> None:
        self._folder = folder
        self.read: dict[Path, Settings] = {}
        if folder.is_yaml:
            self._read(folder.path)
            if settings := self.read.get(folder.path):
                folder.root = settings.base
            folder.add(folder.root)
        else:
            for suffix in (*YAML_SUFFIXES, ".txt", ".names", ".labels"):
                for files in list(folder.files(suffix).values()):
                    for file in files:
                        if suffix in YAML_SUFFIXES or names_classes(file):
                            self._read(file)
            # The folder of one split has them just above it.
            for name in _USUAL_FILES:
                if (file := folder.root.parent / name).is_file():
                    self._read(file)
        own = {x: one for x, one in self.read.items() if x.name not in _DARKNET_EXAMPLES}
        self.read = own if any(not one.names_places for one in own.values()) else self.read
        self._places = functools.cache(_folders_listed_by)
        for file, settings in self.read.items():
            is_ours = file.parent == folder.path and (follow_any or file.name in _USUAL_FILES)
            if is_ours or file == folder.path:
                for _, place in settings.places:
                    self._add_place(settings, place)

    def choose(self, homes: list[Path]) -> dict[Path, Settings]:
        """The settings of each folder of labels, but for those that a YAML file leaves out."""
        yamls = self._yamls_in_force(homes)
        none = Settings(self._folder.path, {})
        chosen = {}
        for home in homes:
            own = self._names_around(home)
            if listing := self._agreed([one for one in yamls if self._lists(one, home)], home):
                chosen[home] = self._either(listing, own)
            elif alike := [one for one in yamls if self._is_unlisted_split(one, home)]:
                chosen[home] = self._either(alike[0], own)
            elif leaving := [x for x in yamls if self._leaves_out(x, home, own)]:
                self._folder.report(Kind.SKIPPED_FILE, home, f"{leaving[0].file} does not list it")
            else:
                chosen[home] = own or self._names_nearby(home) or none
        for settings in dict.fromkeys(chosen.values()):
            self._report(settings)
        return chosen

    def _read(self, file: Path) -> None:
        with self._folder.reading(file):
            if file.suffix.lower() in YAML_SUFFIXES:
                if settings := read_yaml(self._folder, file):
                    self.read[file] = settings
            elif lines := self._folder.lines(file):
                names = (class_name(line, f"line {number}") for number, line in lines)
                self.read[file] = Settings(file, dict(enumerate(names)))
            else:
                self._folder.report(Kind.SKIPPED_FILE, file, "it lists no classes")

    def _add_place(self, settings: Settings, place: Path) -> None:
        if place.is_file():
            return self._folder.add(settings.base)
        self._folder.add(place)
        for above in (place, *place.parents):
            if fold(above.name) in IMAGE_FOLDERS:
                if (labels := above.with_name("labels") / place.relative_to(above)).is_dir():
                    self._folder.add(labels)
                return

    def _yamls_in_force(self, homes: list[Path]) -> list[Settings]:
        """Those that list any of the labels, and of those at most one in each folder."""
        by_folder: dict[Path, dict[Settings, list[Path]]] = {}
        for one in self.read.values():
            listed = [home for home in homes if self._lists(one, home)] if one.places else []
            if listed:
                own = self._names_around(listed[0])
                stray = one.is_moved and not listed[0].is_relative_to(one.file.parent)
                if not (stray and own and one.class_names not in ({}, own.class_names)):
                    by_folder.setdefault(one.file.parent, {})[one] = listed
        in_force = []
        for rivals in by_folder.values():
            first, *others = sorted(rivals, key=lambda one: one.file.name not in _USUAL_FILES)
            in_force.append(first)
            for other in others:
                same = (rivals[other], other.class_names) == (rivals[first], first.class_names)
                if same or first.file.name in _USUAL_FILES:
                    self._folder.report(Kind.SKIPPED_FILE, other.file, f"{first.file.name} is read")
                else:
                    cause = f"it and {first.file.name} are two datasets; name the one to read"
                    self._folder.report(Kind.BROKEN_FILE, other.file, cause)
        return in_force

    def _lists(self, settings: Settings, home: Path) -> bool:
        folders = (home, *self._folder.mirrors(home))
        around = (above for folder in folders for above in (folder, *folder.parents))
        is_listed = not self._places(settings).isdisjoint(around)
        return is_listed or self._has_moved_images(settings, home)

    def _has_moved_images(self, settings: Settings, home: Path) -> bool:
        """Labels that neither mirror their images nor lie beside them are the nearest dataset's."""
        images = self._folder.images
        folders = (home, *self._folder.mirrors(home))
        return home.is_relative_to(settings.base) and not any(x in images for x in folders)

    def _is_unlisted_split(self, settings: Settings, home: Path) -> bool:
        """Whether `home` is like a place of the settings in all but its split."""
        folders = [_without_split(folder) for folder in (home, *self._folder.mirrors(home))]
        places = [x for _, place in settings.places if (x := _without_split(place)) != place]
        return any(folder.is_relative_to(place) for place in places for folder in folders)

    def _leaves_out(self, settings: Settings, home: Path, own: Settings | None) -> bool:
        """Labels with class names of their own, away from the YAML file, are another dataset."""
        if settings.file.parent == self._folder.root.parent and settings.file != self._folder.path:
            return False
        return own is None or self._folder.is_yaml or home.is_relative_to(settings.file.parent)

    @functools.cached_property
    def _names_by_folder(self) -> dict[Path, list[Settings]]:
        """The files that name classes for everything below them."""
        root = self._folder.root
        is_part = plain_split(root.name) or fold(root.name) in ("data", "obj", *IMAGE_FOLDERS)
        found: dict[Path, list[Settings]] = {}
        for file, one in self.read.items():
            is_above = file.parent == root.parent and file != self._folder.path
            if not one.names_places and (is_part or not is_above):
                found.setdefault(file.parent, []).append(one)
        return found

    def _names_around(self, home: Path) -> Settings | None:
        """From the nearest folder that has any. A YAML file comes before a list of names."""
        for above in (home, *home.parents):
            if found := self._names_by_folder.get(above):
                yamls = [one for one in found if one.file.suffix.lower() in YAML_SUFFIXES]
                return self._agreed(yamls or found, home)
        return None

    def _names_nearby(self, home: Path) -> Settings | None:
        """From a file that does not say that it is for these labels, but is hardly for others."""
        folder, found = self._folder, []
        beside = {_without_split(x) for x in (home, *folder.mirrors(home))}  # in any split
        for file, one in self.read.items():
            is_usual = file == folder.path or file.name.lower() in _USUAL_FILES
            is_example = file.name in _DARKNET_EXAMPLES
            if _without_split(file.parent) in beside:
                found.append(one)
            elif not one.places and (is_usual or not (one.names_places or is_example)):
                holds_data = any(x.is_relative_to(file.parent) for x in folder.images)
                around = file.parent.is_relative_to(folder.root) and home.is_relative_to(
                    file.parent
                )
                if around or (file.parent.parent == folder.root and not holds_data):
                    found.append(one)
        if settings := self._agreed(found, home):
            folder.report(
                Kind.ASSUMPTION, settings.file, f"it is taken to name the classes in {home}"
            )
        return settings

    def _agreed(self, found: list[Settings], home: Path) -> Settings | None:
        found = [one for one in found if home.is_relative_to(one.file.parent)] or found
        for other in found[1:]:
            if other.class_names != found[0].class_names:
                cause = f"its classes differ from those in {found[0].file}"
                self._folder.report(Kind.BROKEN_FILE, other.file, cause)
        return found[0] if found else None

    def _either(self, listing: Settings, own: Settings | None) -> Settings:
        """A YAML file comes first. But one whose `path` is not here may be a trainer's example."""
        if own and not listing.class_names:
            listing.class_names = own.class_names
        if own and own.class_names != listing.class_names:
            kind = Kind.BROKEN_FILE if self._may_be_example(listing) else Kind.SKIPPED_FILE
            self._folder.report(kind, own.file, f"its classes differ from those in {listing.file}")
        return listing

    def _may_be_example(self, settings: Settings) -> bool:
        file = settings.file
        return settings.is_moved and file != self._folder.path and file.name not in _USUAL_FILES

    def _report(self, settings: Settings) -> None:
        for place in settings.missing:
            self._folder.report(Kind.SKIPPED_FILE, settings.file, f"{place!r} is not here")
        if self._may_be_example(settings):
            cause = f"its `path` is not here; it is taken to be about {settings.base}"
            self._folder.report(Kind.ASSUMPTION, settings.file, cause)
        if not settings.class_names:
            cause = "no file names the classes; their numbers are used"
            self._folder.report(Kind.ASSUMPTION, settings.file, cause)
        for name, count in Counter(settings.class_names.values()).items():
            if count > 1:
                cause = f"{count} classes are called {name!r}, and so are one"
                self._folder.report(Kind.ASSUMPTION, settings.file, cause)


def _folders_listed_by(settings: Settings) -> set[Path]:
    """A list of images may name any below the base."""
    return {settings.base if x.suffix.lower() == ".txt" else x for _, x in settings.places}


def _without_split(path: Path) -> Path:
    """With a star for the last folder that is named after a split."""
    for above in (path, *path.parents[:1]):
        if plain_split(above.name):
            return above.with_name("*") / path.relative_to(above)
    return path
