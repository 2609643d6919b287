"""Pascal VOC: one XML file to an image."""

import functools
import math
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from detops.data.folder import Folder, read_bytes
from detops.data.images import Box
from detops.data.names import parts_of, split_in, telling
from detops.data.pairing import pair_images
from detops.data.problems import Kind
from detops.data.progress import with_progress
from detops.data.records import (
    Annotations,
    Name,
    Object,
    Place,
    Record,
    around_rotated,
    class_name,
    flag,
    number,
    plain_numbers,
    stated_size,
)
from detops.data.split_lists import assign_splits, find_lists

NAME = "Pascal VOC"

# Editors save in another encoding and leave "utf-8" standing, so that says nothing.
_DECLARED_ENCODING = re.compile(rb"""\A\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find(folder: Folder) -> list[Path]:
    return [file for files in folder.annotation_files(".xml").values() for file in files]


def parse(folder: Folder, files: list[Path]) -> Annotations:
    records, place_of = [], functools.cache(functools.partial(_place, folder))
    for file in with_progress(files, "reading annotations"):
        with folder.reading(file):
            root = _parse_xml(folder, file)
            if root.tag.lower() != "annotation":
                folder.report(
                    Kind.SKIPPED_FILE, file, f"its root is <{root.tag}>, not <annotation>"
                )
                continue
            *named, stated = parts_of(root.findtext("filename", "").strip()) or [""]
            # After a new split, <folder> still names the old one.
            hint = [x for x in parts_of(root.findtext("folder", ""))[-1:] if not split_in(x)[0]]
            place = place_of(file.parent, tuple(named or hint), not named)
            records.append(_record(file, root, place, Name.of(stated)))
    if not records:
        return Annotations([], [])
    records, unlabelled = pair_images(folder, records)
    assign_splits(folder, records, find_lists(folder).items())
    return Annotations(records, _label_map(folder, records), unlabelled)


def _parse_xml(folder: Folder, file: Path) -> Element:
    data = read_bytes(file)
    text = folder.text(file, data, [name.decode() for name in _DECLARED_ENCODING.findall(data)])
    if "<!ENTITY" in text:
        raise ValueError("it declares XML entities, which are not expanded")
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    if "xmlns" in text:
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    return root


def _place(folder: Folder, home: Path, named: tuple[str, ...], is_hint: bool) -> Place:
    """The images lie in the folder that mirrors the annotations', or beside them."""
    mirrors, own = folder.mirrors(home, "JPEGImages"), telling(folder.parts(home))

    def named_in(*tops: Path) -> list[Path]:
        paths = (top.joinpath(*named) for top in tops)
        return [path for path in paths if telling(named) and path in folder.images]

    if own or is_hint:
        folders = [*([] if own else named_in(*mirrors)), *mirrors, home]
        folders += named_in(home, home.parent)
    else:
        folders = named_in(*mirrors, home) or [*mirrors, home]
    split = folder.splits.split_of(home)
    return Place(home, tuple(folders), own or telling(named), split, is_hint and not own)


def _record(file: Path, root: Element, place: Place, stated: Name) -> Record:
    size_element = root.find("size")
    size = None
    if size_element is not None:
        size = stated_size(size_element.findtext("width"), size_element.findtext("height"))
    elements = root.findall("object") + [
        x for group in root.findall("objects") for x in group.findall("object")
    ]
    objects = [
        _object(element, position, max(size) if size else math.inf)
        for position, element in enumerate(elements, 1)
    ]
    # The XML file's own name counts first: <filename> goes stale when files are renamed.
    own = Name.of(file.stem)  # `cat.png.xml` is for `cat.png.jpg`, or else for `cat.png`.
    names = [Name(file.stem, stated.suffix), own if own.suffix else stated]
    return Record(file, place, names, objects, "object {}", size)


def _object(element: Element, position: int, longest_side: float) -> Object:
    where, difficult = f"object {position}", element.findtext("difficult")
    return Object(
        class_name(element.findtext("name"), f"{where}: <name>"),
        _box(element, where, longest_side),
        position,
        difficult=difficult != "0" and flag(difficult, f"{where}: <difficult>"),
    )


def _box(element: Element, where: str, longest_side: float) -> Box:
    boxes, rotated = element.findall("bndbox"), element.find("robndbox")
    if not boxes and rotated is not None:  # roLabelImg's, with its angle in radians
        tags = ("cx", "cy", "w", "h", "angle")
        x, y, width, height, angle = (number(rotated.findtext(x), f"{where}: <{x}>") for x in tags)
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return around_rotated(box, math.degrees(angle % math.pi))
    if len(boxes) != 1:
        raise ValueError(f"{where} must have one <bndbox>, but has {len(boxes)}")
    texts = list(map(boxes[0].findtext, _CORNERS))
    x1, y1, x2, y2 = plain_numbers(texts) or (
        number(text, f"{where}: <{tag}>", at_most=longest_side)
        for tag, text in zip(_CORNERS, texts, strict=True)
    )
    for attribute in element.iter("attribute"):  # CVAT's
        if attribute.findtext("name") == "rotation":
            degrees = number(attribute.findtext("value"), f"{where}: the rotation")
            if degrees:
                return around_rotated((x1, y1, x2, y2), degrees)
    return x1, y1, x2, y2


def _label_map(folder: Folder, records: list[Record]) -> list[str]:
    """The classes in CVAT's labelmap.txt, whose rows are `name:colour:parts:actions`."""
    homes = {record.place.home for record in records}
    enclosing = {above for home in homes for above in (home, *home.parents)}
    names = []
    for home, files in folder.files(".txt").items():
        for file in files if home in enclosing else ():
            if file.name.lower() == "labelmap.txt":
                with folder.reading(file):
                    if not (lines := folder.lines(file)):
                        folder.report(Kind.SKIPPED_FILE, file, "it lists no classes")
                    names += [class_name(x.rsplit(":", 3)[0], f"line {n}") for n, x in lines]
    return [name for name in names if name != "background"]
