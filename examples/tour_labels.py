"""Stand-in labels for a photo that has none: its most distinct patches of colour."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import kmeans2
from skimage import color, measure

MAX_OBJECTS = 3
COLOURS = 4


class Objects(NamedTuple):
    boxes: np.ndarray  # (count, 4), each (x1, y1, x2, y2)
    mask: np.ndarray  # (height, width): 0 for the background, else the object's row plus 1


def find_objects(photo: np.ndarray) -> Objects:
    """Splits the photo by colour, and picks the patches that are large, solid and central."""
    lab = ndimage.median_filter(color.rgb2lab(photo), (5, 5, 1))
    # Shading changes lightness more than hue, and should not split an object.
    pixels = (lab * (0.5, 1, 1)).reshape(-1, 3)
    # The noise keeps k-means defined on an image with fewer colours than clusters.
    pixels += np.random.default_rng(0).normal(0, 0.01, pixels.shape)
    _, clusters = kmeans2(pixels, COLOURS, minit="++", seed=0)
    clusters = clusters.reshape(photo.shape[:2])

    patches = []
    for cluster in range(COLOURS):
        solid = ndimage.binary_opening(clusters == cluster, iterations=2)
        patches += measure.regionprops(measure.label(solid))
    best = sorted(patches, key=lambda patch: -_merit(patch, clusters.shape))[:MAX_OBJECTS]

    mask = np.zeros(clusters.shape, np.int32)
    for row, patch in enumerate(best):
        mask[patch.slice][patch.image_filled] = row + 1
    corners = np.array([patch.bbox for patch in best], np.float32).reshape(-1, 4)
    return Objects(corners[:, [1, 0, 3, 2]], mask)


def _merit(patch: Any, shape: tuple[int, int]) -> float:
    top, left, bottom, right = patch.bbox
    borders = sum([top == 0, left == 0, bottom == shape[0], right == shape[1]])
    return np.sqrt(patch.area) * patch.extent / 3**borders
