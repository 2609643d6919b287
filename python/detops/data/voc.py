"""Pascal VOC: one XML file to an image."""

import math
import os
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from detops.data.folder import Folder
from detops.data.names import is_image, parts_of
from detops.data.problems import Kind
from detops.data.records import Annotations, Object, Record, class_name, flag, number, stated_size
from detops.data.split_lists import assign_splits, find_lists

NAME = "Pascal VOC"


def find(folder: Folder) -> list[Path]:
    return folder.annotation_files(".xml")


def parse(folder: Folder, files: list[Path]) -> Annotations:
    records = []
    for file in files:
        with folder.reading(file):
            root = _parse_xml(folder.text(file))
            if (tag := root.tag.rpartition("}")[2]).lower() == "annotation":
                records.append(_record(folder, file, root))
            else:
                folder.report(Kind.SKIPPED_FILE, file, f"its root is <{tag}>, not <annotation>")
    if not records:
        return Annotations([], [])
    assign_splits(folder, records, find_lists(folder).items())
    return Annotations(records, _label_map(folder))


def _parse_xml(text: str) -> Element:
    try:
        return ElementTree.fromstring(text.strip())
    except DefusedXmlException:
        raise ValueError("it declares XML entities, which are not expanded") from None
    except ParseError as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None


def _record(folder: Folder, file: Path, root: Element) -> Record:
    size = stated_size(root.findtext("{*}size/{*}width"), root.findtext("{*}size/{*}height"))
    elements = root.findall("{*}object") + root.findall("{*}objects/{*}object")
    objects = [
        _object(element, f"object {place}", max(size) if size else math.inf)
        for place, element in enumerate(elements, 1)
    ]
    return Record(file, _image(folder, file, root), objects, size)


def _object(element: Element, where: str, longest_side: float) -> Object:
    if len(boxes := element.findall("{*}bndbox")) != 1:
        raise ValueError(f"{where} must have one <bndbox>, but has {len(boxes)}")
    x1, y1, x2, y2 = (
        number(boxes[0].findtext("{*}" + tag), f"{where}: <{tag}>", at_most=longest_side)
        for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    return Object(
        class_name(element.findtext("{*}name"), f"{where}: <name>"),
        (x1, y1, x2, y2),
        where,
        difficult=flag(element.findtext("{*}difficult"), f"{where}: <difficult>"),
    )


def _image(folder: Folder, file: Path, root: Element) -> Path:
    """The XML file's own name counts first: <filename> goes stale when files are renamed."""
    stated = (parts_of(root.findtext("{*}filename", "").strip()) or [""])[-1]
    suffix = os.path.splitext(stated)[1] if is_image(stated) else ".jpg"
    own = file.stem if is_image(file.stem) else file.stem + suffix
    for name in (own, stated):
        if image := folder.image_index.find(name, file):
            return image
    return file.with_name(own)


def _label_map(folder: Folder) -> list[str]:
    """The classes in CVAT's labelmap.txt, whose rows are `name:colour:parts:actions`."""
    names = []
    for file in folder.files:
        if file.name.lower() == "labelmap.txt":
            with folder.reading(file):
                if not (lines := folder.lines(file)):
                    folder.report(Kind.SKIPPED_FILE, file, "it lists no classes")
                for place, line in lines:
                    names.append(class_name(line.rsplit(":", 3)[0], f"line {place}"))
    return [name for name in names if name != "background"]
