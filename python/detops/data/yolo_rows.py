"""A row of a YOLO label file: a class, then a box, a polygon, or a box and its keypoints."""

import re
from collections.abc import Sequence
from pathlib import Path

from detops.data.folder import content_lines, decode, read_bytes
from detops.data.images import Box
from detops.data.problems import brief
from detops.data.records import bounds, number, plain_numbers

_LARGEST_FRACTION = 1.5  # A box may stick out of its image, but larger numbers are pixels.
_VISIBILITIES = {-1, 0, 1, 2}


def split_row(line: str, where: str) -> list[float]:
    """The class's number, and the values after it."""
    if numbers := plain_numbers(line.split()):
        return numbers
    fields = re.split(r"\s*;\s*|,?\s+", line)
    label, *rest = fields if len(fields) > 1 else line.split(",")
    return [
        number(label, f"{where}: the class"),
        *(number(x, f"{where}: a coordinate") for x in rest),
    ]


def box_of(values: list[float], line: str, where: str) -> Box:
    """From `x y width height`, or from a polygon such as an oriented box's four corners."""
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            f"{where} must be `class x y width height` or a class and a polygon, but is "
            f"{brief(line)}; if it has keypoints, give their `kpt_shape` in data.yaml"
        )
    if max(values) > _LARGEST_FRACTION or min(values) < -_LARGEST_FRACTION:
        largest = max(values, key=abs)
        hint = "; if it has keypoints, give their `kpt_shape` in data.yaml" * (largest == 2)
        raise ValueError(
            f"{where}: {largest:g} is no fraction of the image's size, from 0 to 1{hint}"
        )
    if len(values) > 4:
        return bounds(values)
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def polygons_at(file: Path, positions: Sequence[int]) -> list[object]:
    """Reads again the polygons on these lines."""
    lines = dict(content_lines(decode(read_bytes(file))[0]))
    return [[split_row(lines.get(n, ""), f"line {n}")[1:]] for n in positions]


def are_keypoints(rows: list[list[float]]) -> bool | None:
    """Whether rows of more than five values are boxes with keypoints, and not polygons.

    Keypoints are as many in every row, and lie in the box. So may the corners of a polygon near the
    image's centre, by chance. Returns None if nothing more speaks for either.
    """
    if len({len(row) for row in rows}) != 1:
        return False
    extra = len(rows[0]) - 4
    visibilities = {value for row in rows for value in row[6::3]}
    if extra % 3 == 0 and visibilities <= _VISIBILITIES and (extra % 2 or 2 in visibilities):
        return True
    if any(-1 in row[4:] for row in rows):  # which marks a keypoint without a label
        return True
    for step in (2, 3):
        points = [list(zip(row[4::step], row[5::step], strict=False)) for row in rows]
        # Some keypoints stick out of their box.
        if extra % step == 0 and sum(map(_lie_near_box, rows, points)) >= 0.8 * len(rows):
            return step == 3 or any(map(_has_stray_second_corner, rows)) or None
        near = (_lie_near_box(*pair, reach=1) for pair in zip(rows, points, strict=True))
        if extra % step == 0 and all(near) and all(map(_has_stray_second_corner, rows)):
            return True
    return False


def _lie_near_box(row: list[float], points: list[tuple[float, float]], reach: float = 0.55) -> bool:
    """Within `reach` of its sides from its centre. Keypoints that are not labelled are at 0."""
    x, y, width, height = row[:4]
    fits = max(width / 2 - min(x, 1 - x), height / 2 - min(y, 1 - y)) <= 0.02
    return fits and all(
        max(u, v) <= 0 or (abs(u - x) <= reach * width and abs(v - y) <= reach * height)
        for u, v in points
    )


def _has_stray_second_corner(row: list[float]) -> bool:
    """Read as a polygon, a box's width and height make a corner far from all the others."""
    left, top, right, bottom = bounds(row[:2] + row[4:])
    reach = max(right - left, bottom - top)
    return len(row) > 6 and not (
        left - reach <= row[2] <= right + reach and top - reach <= row[3] <= bottom + reach
    )
