"""A record checked against its image: the true size, and boxes that lie inside it."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from detops.data.dataset import Sample
from detops.data.folder import Folder
from detops.data.images import Box, Header, read_header
from detops.data.problems import FileError, Kind
from detops.data.records import LARGEST_SIDE, Object, Record

# Parts of an image's side by which a box may stick out...
_ROUNDING = 1e-3  # ...and be clipped without a word,
_SLACK = 0.02  # ...and still count as drawn on an image of that size.

_Size = tuple[int, int]
_Report = Callable[[Kind, str], None]


def make_sample(folder: Folder, record: Record, labels: Mapping[str, int]) -> Sample:
    def report(kind: Kind, cause: str) -> None:
        folder.report(kind, record.source, cause)

    objects = record.objects
    try:
        header = read_header(record.image)
    except FileError as error:
        folder.problems.append(error.problem)
        size = (1, 1) if record.relative else record.stated_size or _extent(objects)
    else:
        size = header.size
        place = _placement(record, header, report)
        objects = [thing._replace(box=place(thing.box)) for thing in objects]

    kept = []
    for thing in objects:
        if thing.name not in labels:
            report(Kind.DROPPED_BOX, f"{thing.where}: {thing.name!r} is not among the classes")
        elif box := _mended(thing, size, report):
            kept.append(thing._replace(box=box))
    return Sample(
        record.image,
        *size,
        boxes=np.array([thing.box for thing in kept], np.float32).reshape(-1, 4),
        labels=np.array([labels[thing.name] for thing in kept], np.int32),
        crowd=np.array([thing.crowd for thing in kept], bool),
        difficult=np.array([thing.difficult for thing in kept], bool),
    )


def _placement(record: Record, header: Header, report: _Report) -> Callable[[Box], Box]:
    """Works out what the boxes were drawn on, and returns their map onto the upright image."""
    name, stated, objects = record.image.name, record.stated_size, record.objects
    if not record.relative and _are_fractions(objects):
        raise ValueError(f"the boxes of {name} are fractions of its size, but must be in pixels")
    if stated and stated != header.size:
        sizes = "{} is {}x{}, not {}x{}".format(name, *header.size, *stated)
        if stated == header.stored_size and _fit(objects, stated):
            report(Kind.ASSUMPTION, f"{sizes}, after its EXIF rotation; the boxes turn with it")
            return header.upright_box
        if _fit(objects, stated) and not _fit(objects, header.size):
            raise ValueError(
                f"{sizes}, and its boxes fit only the latter; "
                "if it was resized or turned after labelling, do the same to the boxes"
            )
        report(Kind.WRONG_SIZE, f"{sizes}; the boxes are taken as they are")
    elif header.is_turned and objects and (not stated or stated == header.stored_size):
        report(Kind.ASSUMPTION, f"{name} has an EXIF rotation; the boxes are taken as upright")
    return partial(_scaled, size=header.size if record.relative else (1, 1))


def _mended(thing: Object, size: _Size, report: _Report) -> Box | None:
    (x1, y1, x2, y2), (width, height) = thing.box, size

    def tell(kind: Kind, cause: str) -> None:
        corners = ", ".join(f"{value:g}" for value in thing.box)
        report(kind, f"{thing.where}: the {thing.name!r} at ({corners}) {cause}")

    (left, right), (top, bottom) = sorted((x1, x2)), sorted((y1, y2))
    box = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if not (_spans(box[0], box[2]) and _spans(box[1], box[3])):
        outside = box[0] >= width or box[1] >= height or min(box[2:]) <= 0
        tell(Kind.DROPPED_BOX, "lies outside the image" if outside else "has no area")
        return None
    if x1 > x2 or y1 > y2:
        tell(Kind.MENDED_BOX, "had its corners the wrong way round")
    if max(-left / width, -top / height, right / width - 1, bottom / height - 1) > _ROUNDING:
        tell(Kind.MENDED_BOX, f"is clipped to the image's {width}x{height}")
    return box


def _spans(low: float, high: float) -> bool:
    """Whether anything is left between the two in float32."""
    return low < high and bool(np.float32(low) < np.float32(high))


def _scaled(box: Box, size: _Size) -> Box:
    return box[0] * size[0], box[1] * size[1], box[2] * size[0], box[3] * size[1]


def _extent(objects: list[Object]) -> _Size:
    """The smallest image that holds the boxes."""
    xs = [1, *(x for thing in objects for x in thing.box[0::2])]
    ys = [1, *(y for thing in objects for y in thing.box[1::2])]
    return math.ceil(min(max(xs), LARGEST_SIDE)), math.ceil(min(max(ys), LARGEST_SIDE))


def _fit(objects: list[Object], size: _Size) -> bool:
    return all(
        reach <= side * (1 + _SLACK) for reach, side in zip(_extent(objects), size, strict=True)
    )


def _are_fractions(objects: list[Object]) -> bool:
    values = [value for thing in objects for value in thing.box]
    return all(abs(value) <= 1 + _SLACK for value in values) and any(value % 1 for value in values)
