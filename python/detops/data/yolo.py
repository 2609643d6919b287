"""YOLO: one text file to an image, with rows of `class centre_x centre_y width height`."""

import contextlib
import functools
import re
from collections import defaultdict
from pathlib import Path

from detops.data.folder import Folder, content_lines, decode, read_bytes
from detops.data.images import UNREAD_SUFFIXES
from detops.data.names import IMAGE_FOLDERS, fold, role_of, telling
from detops.data.pairing import pair_images
from detops.data.problems import Kind
from detops.data.progress import with_progress
from detops.data.records import Annotations, Name, Object, Place, Record
from detops.data.split_lists import assign_splits, find_lists
from detops.data.yolo_rows import are_keypoints, box_of, polygons_at, split_row
from detops.data.yolo_settings import SettingsFiles, names_classes
from detops.data.yolo_yaml import Settings

NAME = "YOLO"

_LABEL_FOLDER = re.compile(r"labels|obj_\w+_data", re.IGNORECASE)
_OUR_DRAWING = re.compile(r".*-detections(-\d+)?|detops-(contact-sheet|chart)")
_FILES_SAMPLED = 200  # to tell keypoints from polygons


def find(folder: Folder) -> list[Path]:
    """The label files, or else the YAML files that may lead to some."""
    if folder.is_yaml:
        return [folder.path]
    yamls = folder.files(".yaml").get(folder.path, []) + folder.files(".yml").get(folder.path, [])
    return [file for files in _label_files(folder).values() for file in files] or yamls


def parse(folder: Folder, files: list[Path]) -> Annotations:
    settings_files = SettingsFiles(folder, follow_any=files[0].suffix.lower() != ".txt")
    labels = _label_files(folder)
    settings_of = settings_files.choose(list(labels))
    files_of: dict[Settings, list[Path]] = defaultdict(list)
    for home, settings in settings_of.items():
        files_of[settings] += labels[home]
    records = [x for settings, own in files_of.items() for x in _records(folder, own, settings)]
    records, unlabelled = pair_images(folder, records)
    if not settings_of:
        return Annotations([], [])

    # Lists can name images without labels, so those get records until their splits are known.
    all_settings = list(files_of)
    bare = (
        [] if folder.path.suffix.lower() == ".txt" else _bare_records(folder, records, unlabelled)
    )
    listed = _assign_splits(folder, records + bare, all_settings)
    homes = _dataset_folders(folder, records, all_settings)
    if folder.path not in (folder.root, *settings_files.read):  # a part of the dataset
        listed.clear()
    negatives = [record for record in bare if record in listed or record.place.home in homes]
    for record in negatives:
        folder.report(Kind.ASSUMPTION, record.image, "it has no label file, so it shows no objects")

    names = [name for settings in all_settings for name in settings.class_names.values()]
    used = {thing.name for record in records for thing in record.objects}
    taken = {record.image for record in negatives}
    return Annotations(
        records + negatives,
        names + sorted(used.difference(names), key=int),
        [image for image in unlabelled if image not in taken],
        is_one_dataset=len(all_settings) == 1 and bool(all_settings[0].places),
    )


def _label_files(folder: Folder) -> dict[Path, list[Path]]:
    """By folder. Other text files are told from labels by their place, name or first row."""
    texts = folder.annotation_files(".txt")
    if not texts:
        return {}
    stems = {fold(image.stem) for images in folder.images.values() for image in images}
    lists, found = find_lists(folder), {}
    for home, files in texts.items():
        has_class_names = any(map(names_classes, files)) or home in folder.files(".names")
        files = [
            x for x in files if not (names_classes(x) or x in lists or fold(x.stem) == "readme")
        ]
        if folder.path not in files and not any(map(_LABEL_FOLDER.fullmatch, folder.parts(home))):
            named = {x for x in files if {fold(x.stem), fold(Name.of(x.stem).stem)} & stems}
            if named or has_class_names:
                files = [x for x in files if x in named or _starts_with_row(x, empty=not stems)]
            else:
                files = []
        if files:
            found[home] = files
    return found


def _starts_with_row(file: Path, empty: bool) -> bool:
    with contextlib.suppress(ValueError, OSError):
        lines = content_lines(decode(read_bytes(file))[0])
        return len(split_row(lines[0][1], "")) >= 5 if lines else empty
    return False


def _records(folder: Folder, files: list[Path], settings: Settings) -> list[Record]:
    has_keypoints = settings.has_keypoints or _guess_keypoints(folder, files)
    place_of, records = functools.cache(functools.partial(_place, folder)), []
    for file in with_progress(files, "reading labels"):
        with folder.reading(file):
            objects = [
                _object(folder, file, line, position, settings.class_names, has_keypoints)
                for position, line in folder.lines(file)
            ]
            # `cat.png.txt` is for `cat.png.jpg`, or else for `cat.png`.
            names = list(dict.fromkeys([Name(file.stem, ""), Name.of(file.stem)]))
            outlines = functools.partial(polygons_at, file)
            records.append(
                Record(file, place_of(file.parent), names, objects, "line {}", None, True, outlines)
            )
    return records


def _place(folder: Folder, home: Path) -> Place:
    """The images lie in the folder that mirrors the labels', or beside them."""
    folders = (*folder.mirrors(home), home)
    return Place(home, folders, telling(folder.parts(home)), folder.splits.split_of(home))


def _guess_keypoints(folder: Folder, files: list[Path]) -> bool:
    rows = {}
    for file in files[:: len(files) // _FILES_SAMPLED + 1]:
        with contextlib.suppress(ValueError, OSError, MemoryError):  # Reading it will report that.
            for position, line in content_lines(decode(read_bytes(file))[0]):
                if len(values := split_row(line, "")[1:]) > 5:
                    rows[file, position] = values
    verdict = are_keypoints(list(rows.values()))
    if verdict is not False:
        file, position = next(iter(rows))
        reading = (
            "boxes with keypoints" if verdict else "polygons, but could be boxes with keypoints"
        )
        cause = f"line {position} and its like are read as {reading}; no `kpt_shape` is given"
        folder.report(Kind.ASSUMPTION, file, cause)
    return bool(verdict)


def _object(
    folder: Folder, file: Path, line: str, position: int, names: dict[int, str], has_keypoints: bool
) -> Object:
    where = f"line {position}"
    label, *values = split_row(line, where)
    if len(values) == 5 and not has_keypoints:
        cause = (
            f"{where}: the sixth value is taken for a score or track id, not an angle, and ignored"
        )
        folder.report(Kind.ASSUMPTION, file, cause)
    if len(values) == 5 or has_keypoints:
        values = values[:4]
    box = box_of(values, line, where)
    if label < 0 or not label.is_integer():
        raise ValueError(f"{where}: the class must be a whole number from 0, but is {label:g}")
    if names and label not in names:
        raise ValueError(f"{where}: class {label:g} is not among the {len(names)} that have names")
    return Object(
        names[int(label)] if names else str(int(label)), box, position, has_mask=len(values) > 4
    )


def _bare_records(folder: Folder, records: list[Record], unlabelled: list[Path]) -> list[Record]:
    """For the images that could be negatives: not our drawings, nor copies of labelled ones."""
    if not unlabelled:
        return []
    labelled = {(record.image.parent, fold(record.image.stem)) for record in records}
    is_copy = functools.cache(functools.partial(_holds_copies, folder, labelled))
    place_of = functools.cache(lambda home: Place(home, (home,), (), folder.splits.split_of(home)))
    return [
        Record(image, place_of(image.parent), [], [], "", relative=True, image=image)
        for image in unlabelled
        if not _OUR_DRAWING.fullmatch(image.stem)
        and image.suffix.lower() not in UNREAD_SUFFIXES
        and (image.parent, fold(image.stem)) not in labelled
        and not is_copy(image.parent)
    ]


def _holds_copies(folder: Folder, labelled: set[tuple[Path, str]], home: Path) -> bool:
    """Whether its images are all named after labelled ones, as in `vis/` beside `images/`."""
    if not set(map(fold, folder.parts(home))).isdisjoint(IMAGE_FOLDERS):
        return False
    originals = (home.parent, home.with_name("images"))
    return all(
        any((x, stem) in labelled for x in originals for stem in (own, own.rpartition("_")[0]))
        for own in (fold(image.stem) for image in folder.images[home])
    )


def _dataset_folders(folder: Folder, records: list[Record], settings: list[Settings]) -> set[Path]:
    """Those with labelled images, and all others in the same split's folder or `images` folder."""
    homes = {record.image.parent for record in records}
    # The user's path, or else a YAML file, may leave some of `images` out.
    whole = folder.path == folder.root and not any(one.places for one in settings)
    trees = {
        above
        for home in homes
        for above in (home, *home.parents)
        if above in folder.subfolders and above != folder.root
        if folder.splits.split_of(above) or (whole and fold(above.name) in IMAGE_FOLDERS)
    }
    return homes | {home for home in folder.images if not trees.isdisjoint(home.parents)} | trees


def _assign_splits(folder: Folder, records: list[Record], settings: list[Settings]) -> set[Record]:
    """YAML files name folders or lists; without them, the files' own names tell.

    Returns the records that a YAML file or a list names.
    """
    splits_of, lists = defaultdict(set), []
    for split, place in (entry for one in settings for entry in one.places):
        if place.suffix.lower() == ".txt":
            lists.append((place, split))
        else:
            splits_of[place].add(split)

    @functools.cache
    def splits_around(home: Path) -> set[str]:
        return {split for above in (home, *home.parents) for split in splits_of.get(above, ())}

    for record in records if splits_of else ():
        record.splits |= splits_around(record.image.parent) or splits_around(record.place.home)
    roles = {role_of(split) for one in settings for split, _ in one.places}
    named = {file for file, _ in lists}
    bases = {one.base for one in settings if one.places}
    others = [
        (file, split)
        for file, split in find_lists(folder).items()
        if file not in named and (role_of(split) not in roles or bases.isdisjoint(file.parents))
    ]
    return assign_splits(folder, records, lists + others)
