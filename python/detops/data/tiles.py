"""Large images as overlapping tiles."""

import dataclasses
import itertools
import math
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from detops._files import replacing
from detops._images import TILE_OVERLAP
from detops.arguments import IntPair, int_pair
from detops.data.augmentation import View
from detops.data.dataset import Dataset, Sample
from detops.data.images import load_picture
from detops.data.progress import with_progress

# In training: the share of a box that must be in a tile to count, and the tiles without objects
# that are kept for each one with some.
MIN_VISIBLE, EMPTY_SHARE = 0.4, 0.25
# In a whole image, a box can be learned if its side is this share of the image's.
LEAST_SIDE = 1 / 64

# `(height, width)` or one side, False for no tiles, or None to let the images decide.
TileSize = IntPair | Literal[False] | None


def check_tile_size(size: TileSize) -> tuple[int, int] | Literal[False] | None:
    if size is None or size is False:
        return size
    return int_pair("tile_size", size)


def tiles_of(
    image_size: tuple[int, int], tile_size: tuple[int, int], overlap: float = TILE_OVERLAP
) -> list[View]:
    """Spreads tiles evenly. Both sizes are `(height, width)`; a tile may be the larger."""
    starts = []
    for side, tile_side in zip(image_size, tile_size, strict=True):
        spare = max(side - tile_side, 0)
        count = 1 + math.ceil(spare / tile_side / (1 - overlap))
        starts.append(np.linspace(0, spare, count).astype(int))
    size, tile, flips = np.array(image_size[::-1]), np.array(tile_size[::-1]), np.zeros(2, bool)
    return [
        View(size, np.array([x, y]), tile, flips, MIN_VISIBLE)
        for y, x in itertools.product(*starts)
    ]


def write_tiles(dataset: Dataset, tile_size: tuple[int, int], folder: Path) -> Dataset:
    """Returns a dataset of tiles, which are files so that each image is decoded only once."""
    cuts = [
        [
            (view, _part_of(sample, view))
            for view in tiles_of((sample.height, sample.width), tile_size)
        ]
        for sample in dataset.samples
    ]
    empty = [tile for cut in cuts for _, tile in cut if not len(tile.labels)]
    kept = math.ceil(EMPTY_SHARE * (sum(map(len, cuts)) - len(empty)))
    left_out = {empty[index] for index in np.random.default_rng(0).permutation(len(empty))[kept:]}

    tiles: list[Sample] = []
    for sample, cut in zip(with_progress(dataset.samples, "cutting tiles"), cuts, strict=True):
        if wanted := [(view, tile) for view, tile in cut if tile not in left_out]:
            pixels = load_picture(sample.path)
        for view, tile in wanted:
            tiles.append(dataclasses.replace(tile, path=folder / f"{len(tiles)}.jpg"))
            with replacing(tiles[-1].path) as draft:
                Image.fromarray(view.of_pixels(pixels)).save(draft, quality=98, subsampling=0)
    return dataclasses.replace(dataset, samples=tuple(tiles))


def too_large_for_tiles(dataset: Dataset, tile_size: tuple[int, int]) -> bool:
    """Whether some object is left out of every tile."""
    for sample in dataset.samples:
        views = tiles_of((sample.height, sample.width), tile_size)
        boxes = sample.boxes[~sample.crowd] / np.tile([sample.width, sample.height], 2)
        if not np.any([view.of_boxes(boxes)[1] for view in views], axis=0).all():
            return True
    return False


def with_large_objects(dataset: Dataset) -> tuple[Sample, ...]:
    """The images that have objects which can be seen in the whole image, with only those."""
    samples = []
    for x in dataset.samples:
        areas = (x.boxes[:, 2:] - x.boxes[:, :2]).prod(axis=1)
        if (kept := areas >= LEAST_SIDE**2 * x.width * x.height).any():
            columns = (x.boxes, x.labels, x.crowd, x.difficult)
            samples.append(Sample(x.path, x.width, x.height, *(one[kept] for one in columns)))
    return tuple(samples)


def _part_of(sample: Sample, view: View) -> Sample:
    boxes, kept = view.of_boxes(sample.boxes / np.tile(view.image_size, 2))
    boxes = (boxes * np.tile(view.size, 2)).astype(np.float32)
    width, height = view.size.tolist()
    flags = sample.crowd[kept], sample.difficult[kept]
    return Sample(sample.path, width, height, boxes, sample.labels[kept], *flags)
