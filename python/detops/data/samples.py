"""A record checked against its image: the true size, and boxes that lie inside it."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from detops.data.dataset import Sample
from detops.data.images import UPRIGHT, Box, Header, read_header
from detops.data.masks import MaskReader
from detops.data.problems import FileError, Kind, Problem
from detops.data.records import LARGEST_SIDE, Object, Record

# Parts of an image's side by which a box may stick out...
_ROUNDING = 1e-3  # ...and be clipped without a word,
_SLACK = 0.02  # ...and still count as drawn on an image of that size.

_Size = tuple[int, int]
_Report = Callable[[Kind, str], None]


class _Canvas(NamedTuple):
    """The image as it was when it was labelled."""

    size: _Size
    is_stored: bool = False  # The labelling tool ignored its EXIF orientation.


def make_sample(record: Record, labels: Mapping[str, int], problems: list[Problem]) -> Sample:
    """Adds to `problems` what it drops or mends. Raises FileError if the record is unusable."""

    def report(kind: Kind, cause: str) -> None:
        problems.append(Problem(kind, record.source, cause))

    try:
        header = read_header(record.image)
        size, canvas = header.size, _canvas(record, header, report)
    except FileError as error:
        problems.append(error.problem)
        size = (1, 1) if record.relative else record.stated_size or _extent(record.objects)
        header, canvas = Header(size, UPRIGHT), _Canvas(size)
    except ValueError as error:
        raise FileError(Problem(Kind.BROKEN_FILE, record.source, str(error))) from None

    width, height = header.stored_size if canvas.is_stored else size
    across, down = (
        (width, height) if record.relative else (width / canvas.size[0], height / canvas.size[1])
    )
    kept: dict[tuple[str, Box, bool], Object] = {}
    for thing in record.objects:
        x1, y1, x2, y2 = thing.box
        box = x1 * across, y1 * down, x2 * across, y2 * down
        if thing.name not in labels:
            where = record.where.format(thing.position)
            report(Kind.DROPPED_BOX, f"{where}: {thing.name!r} is not among the classes")
        elif mended := _mended(
            record, thing, header.upright_box(box) if canvas.is_stored else box, size, report
        ):
            first = kept.setdefault((thing.name, mended, thing.crowd), thing)
            if first is not thing:
                copy, original = (record.where.format(x.position) for x in (thing, first))
                report(Kind.DROPPED_BOX, f"{copy}: the {thing.name!r} is a copy of {original}")

    objects, read_masks = list(kept.values()), None
    if record.outlines and objects and all(thing.has_mask for thing in objects):
        positions = [thing.position for thing in objects]
        orientation = header.orientation if canvas.is_stored else UPRIGHT
        read_masks = MaskReader(
            record.source,
            record.outlines,
            positions,
            canvas.size,
            record.relative,
            orientation,
            size,
        )
    return Sample(
        record.image,
        *size,
        boxes=np.array([box for _, box, _ in kept], np.float32).reshape(-1, 4),
        labels=np.array([labels[thing.name] for thing in objects], np.int32),
        crowd=np.array([thing.crowd for thing in objects], bool),
        difficult=np.array([thing.difficult for thing in objects], bool),
        read_masks=read_masks,
    )


def _canvas(record: Record, header: Header, report: _Report) -> _Canvas:
    """Works out what the boxes were drawn on."""
    name, stated, objects = record.image.name, record.stated_size, record.objects
    if not record.relative and _are_fractions(objects):
        raise ValueError(f"the boxes of {name} are fractions of its size, but must be in pixels")
    if not stated or stated == header.size:
        if header.orientation != UPRIGHT and objects and stated in (None, header.stored_size):
            report(Kind.ASSUMPTION, f"{name} has an EXIF rotation; the boxes are taken as upright")
        return _Canvas(header.size)

    sizes = "{} is {}x{}, not {}x{}".format(name, *header.size, *stated)
    if not objects or (not _fit(objects, stated) and _fit(objects, header.size)):
        report(Kind.WRONG_SIZE, f"{sizes}; the boxes are taken as they are")
        return _Canvas(header.size)
    if _same_shape(stated, header.size):
        report(Kind.WRONG_SIZE, f"{sizes}, so it was resized; the boxes are scaled with it")
        return _Canvas(stated)
    if _same_shape(stated, header.stored_size):
        report(Kind.ASSUMPTION, f"{sizes}, after its EXIF rotation; the boxes turn with it")
        return _Canvas(stated, is_stored=True)
    raise ValueError(
        f"{sizes}. If it was stretched, cropped or turned after labelling, do the same to the "
        "boxes; then correct the stated size"
    )


def _same_shape(first: _Size, second: _Size) -> bool:
    """Whether one is the other scaled, and rounded to whole pixels."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


def _mended(record: Record, thing: Object, box: Box, size: _Size, report: _Report) -> Box | None:
    (x1, y1, x2, y2), (width, height) = box, size
    # Nearly all boxes are in order. With these sides, float32 keeps their corners apart.
    if (
        0 <= x1 < x2 * 0.999999
        and 0 <= y1 < y2 * 0.999999
        and 1 <= x2 <= width
        and 1 <= y2 <= height
    ):
        return box

    def tell(kind: Kind, cause: str) -> None:
        corners = ", ".join(f"{value:g}" for value in box)
        where = record.where.format(thing.position)
        report(kind, f"{where}: the {thing.name!r} at ({corners}) {cause}")

    (left, right), (top, bottom) = sorted((x1, x2)), sorted((y1, y2))
    inside = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if not (_spans(inside[0], inside[2]) and _spans(inside[1], inside[3])):
        outside = inside[0] >= width or inside[1] >= height or min(inside[2:]) <= 0
        tell(Kind.DROPPED_BOX, "lies outside the image" if outside else "has no area")
        return None
    if x1 > x2 or y1 > y2:
        tell(Kind.MENDED_BOX, "had its corners the wrong way round")
    if max(-left / width, -top / height, right / width - 1, bottom / height - 1) > _ROUNDING:
        tell(Kind.MENDED_BOX, f"is clipped to the image's {width}x{height}")
    return inside


def _spans(low: float, high: float) -> bool:
    """Whether anything is left between the two in float32."""
    return low < high and bool(np.float32(low) < np.float32(high))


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
    if not all(abs(value) <= 1 + _SLACK for thing in objects for value in thing.box):
        return False
    return any(value % 1 for thing in objects for value in thing.box)
