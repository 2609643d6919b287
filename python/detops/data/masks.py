"""Instance masks, which are read and drawn only when they are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from detops.data.images import upright
from detops.data.problems import FileError, Kind, Problem, brief


def is_outline(segmentation: object) -> bool:
    """Whether a COCO annotation has a mask: polygons, or run lengths."""
    return isinstance(segmentation, list | dict) and any(segmentation)


def compact(segmentation: Any) -> object:
    """Polygons as arrays, which take a quarter of the memory of lists."""
    try:
        if isinstance(segmentation, list):
            return [np.array(polygon, float) for polygon in segmentation]
    except (TypeError, ValueError, OverflowError):
        pass  # That is reported if this mask is drawn.
    return segmentation


@dataclass(frozen=True)
class MaskReader:
    """Gives one image's masks when it is called.

    Attributes:
        source: The annotation file.
        outlines: Reads from it the objects' polygons or run lengths, given `positions`.
        positions: Of the objects in the file.
        drawn_size: `(width, height)` of the image that they were drawn on.
        relative: Whether polygons are in fractions of that size.
        orientation: The EXIF orientation that makes that image upright.
        size: `(width, height)` of the upright image as it is now.
    """

    source: Path
    outlines: Callable[[Sequence[int]], list[object]]
    positions: Sequence[int]
    drawn_size: tuple[int, int]
    relative: bool
    orientation: int
    size: tuple[int, int]

    def __call__(self) -> np.ndarray:
        masks = np.zeros((len(self.positions), *self.size[::-1]), bool)
        try:
            for mask, outline in zip(masks, self.outlines(self.positions), strict=True):
                image = upright(Image.fromarray(self._draw(outline)), self.orientation)
                mask[:] = np.asarray(image.resize(self.size, Image.Resampling.NEAREST))
        except (ValueError, TypeError, OverflowError, OSError) as error:
            cause = f"a mask cannot be read: {error}"
            raise FileError(Problem(Kind.BROKEN_FILE, self.source, cause)) from error
        return masks

    def _draw(self, outline: Any) -> np.ndarray:
        width, height = self.drawn_size
        if isinstance(outline, list):
            if len(outline) > 2 and all(np.shape(part) == (2,) for part in outline):
                outline = [outline]  # one polygon, as pairs
            polygons = [self._points(polygon) for polygon in outline]
            # pycocotools would take two points for a box. They cover nothing.
            if not (polygons := [points for points in polygons if len(points) >= 6]):
                return np.zeros((height, width), np.uint8)
            runs = coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))
        elif outline.get("size") != [height, width]:
            raise ValueError(f"its size is {brief(outline.get('size'))}, not {[height, width]}")
        elif isinstance(counts := outline.get("counts"), list):
            if sum(counts) != width * height or min(counts) < 0:
                raise ValueError(f"its counts do not add up to {width} x {height}")
            runs = coco_mask.frPyObjects(outline, height, width)
        else:
            runs = {"size": [height, width], "counts": counts}
        return np.ascontiguousarray(coco_mask.decode(runs))

    def _points(self, polygon: object) -> list[float]:
        points = np.reshape(np.asarray(polygon, float), (-1, 2))
        if not np.isfinite(points).all():
            raise ValueError(f"its polygon is {brief(polygon)}")
        size = np.array(self.drawn_size)
        # pycocotools walks along every edge, however far it goes off the image.
        return (points * (size if self.relative else 1)).clip(-size, 2 * size).ravel().tolist()
