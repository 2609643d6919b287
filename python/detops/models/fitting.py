"""An input size and anchor sizes that suit a dataset."""

import math
from typing import TYPE_CHECKING

import numpy as np

from detops.arguments import IntPair, int_pair, integer

if TYPE_CHECKING:
    from detops.data import Dataset

# The side of a square with the input's area, in pixels.
SMALLEST_INPUT, LARGEST_INPUT = 256, 640
# The input grows until all but this share of the boxes have this side.
SMALL_SHARE, SMALL_SIDE = 0.15, 20
GRID = 16
# Of more boxes than this, a sample gives the same anchors.
MOST_CLUSTERED = 100_000


def fit_image_size(dataset: "Dataset") -> tuple[int, int]:
    """Returns the smallest `(height, width)` at which the small objects can still be found.

    It has the images' median shape, in multiples of 16. Its area lies between 256 and 640
    pixels squared, and images are enlarged only where their objects need it.
    """
    small = _small_side(*_relative_shapes(dataset))
    images = np.array([(sample.height, sample.width) for sample in dataset.samples], float)
    own_side = np.median(np.sqrt(images.prod(axis=1)))
    side = np.clip(SMALL_SIDE / small, min(SMALLEST_INPUT, own_side), LARGEST_INPUT)
    stretch = math.sqrt(np.median(images[:, 1] / images[:, 0]))
    height, width = (
        GRID * max(2, round(side * factor / GRID)) for factor in (1 / stretch, stretch)
    )
    return height, width


def fit_anchor_sizes(
    dataset: "Dataset", image_size: IntPair, count: int = 9
) -> tuple[tuple[float, float], ...]:
    """Clusters the boxes' shapes by k-means on their logarithms.

    Returns:
        At most `count` pairs `(height, width)` in pixels of the input, the smallest first.
    """
    shapes, weights = _relative_shapes(dataset)
    if len(shapes) > MOST_CLUSTERED:
        rows = np.random.default_rng(0).choice(
            len(shapes), MOST_CLUSTERED, p=weights / weights.sum()
        )
        shapes, weights = shapes[rows], np.ones(MOST_CLUSTERED)
    points = np.log(np.maximum(shapes * int_pair("image_size", image_size), 1))
    shares = (np.arange(integer("count", count, minimum=1)) + 0.5) / count
    centres = points[_quantile_rows(points.sum(axis=1), weights, shares)]
    for _ in range(30):
        nearest = np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)
        clusters = (nearest == cluster for cluster in np.unique(nearest))
        centres = np.array([np.average(points[rows], 0, weights[rows]) for rows in clusters])
    sizes = {(height, width) for height, width in np.exp(centres).round().tolist()}
    return tuple(sorted(sizes, key=lambda size: (math.prod(size), size)))


def fit_tile_size(dataset: "Dataset", image_size: tuple[int, int]) -> tuple[int, int] | None:
    """Returns the `(height, width)` of tiles in which the small objects can still be found.

    That is None if they can be at `image_size`, or if tiles would not make them twice as large.
    """
    input_side = math.sqrt(math.prod(image_size))
    whole = _small_side(*_relative_shapes(dataset)) * input_side
    in_pixels = _small_side(*_relative_shapes(dataset, of_image=False))
    shrinking = max(in_pixels / SMALL_SIDE, 1)
    if whole >= min(SMALL_SIDE / 2, input_side / GRID) or in_pixels / shrinking < 2 * whole:
        return None
    return round(image_size[0] * shrinking), round(image_size[1] * shrinking)


def fit_max_detections(dataset: "Dataset") -> int:
    """Returns COCO's 100, or for dense scenes twice the most objects in any image."""
    return max(100, 2 * max((len(sample.labels) for sample in dataset.samples), default=0))


def _small_side(shapes: np.ndarray, weights: np.ndarray) -> float:
    sides = np.sqrt(shapes.prod(axis=1))
    return float(sides[_quantile_rows(sides, weights, np.array(SMALL_SHARE))])


def _relative_shapes(dataset: "Dataset", of_image: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Returns each box's `(height, width)` as a share of its image's or in pixels, and its weight.

    Every class weighs the same, as it does in mAP, however few boxes it has.
    """
    samples = dataset.samples
    boxes = np.concatenate(
        [np.zeros((0, 4), np.float32), *(np.reshape(x.boxes, (-1, 4)) for x in samples)]
    )
    single = ~np.concatenate([[], *(sample.crowd for sample in samples)]).astype(bool)
    if not single.any():
        cause = f": all {len(boxes)} are crowd boxes, which training leaves out" * bool(len(boxes))
        raise ValueError(f"The dataset's {len(samples)} images have no boxes to learn{cause}.")
    labels = np.concatenate([sample.labels for sample in samples]).astype(int)[single]
    sizes = np.repeat([(x.height, x.width) for x in samples], [len(x.labels) for x in samples], 0)
    shapes = (
        (boxes[:, [3, 2]] - boxes[:, [1, 0]]) / (sizes.astype(np.float32) if of_image else 1)
    )[single]
    return shapes.astype(float), 1 / np.bincount(labels)[labels]


def _quantile_rows(values: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    order = np.argsort(values, kind="stable")
    return order[np.searchsorted(np.cumsum(weights[order]), shares * weights.sum())]
