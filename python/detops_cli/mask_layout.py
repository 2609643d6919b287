"""What a mask's file leaves unsaid: which way up it is, and what its axes and values mean."""

import math

import numpy as np

from detops.data.images import UPRIGHT, Header

VOID = 255  # as in Pascal VOC and Cityscapes
# Shapes are alike if their aspect ratios differ by less than this part, which allows for rounding.
ALIKE = 0.08
FEWEST_SHADES = 8

Size = tuple[int, ...]


def orientation_of(size: Size, photo: Header, frame: str | None) -> int:
    """The EXIF orientation of a mask of `(height, width)` that has no tag of its own."""
    if frame is None and photo.orientation != UPRIGHT:
        fits = [_alike(size, sides[::-1]) for sides in (photo.stored_size, photo.size)]
        if fits[0] == fits[1]:
            raise ValueError(
                "the image is turned by an EXIF tag, and the mask could be made for either way up. "
                "Pass --mask-frame shown, or --mask-frame stored if its maker ignored the tag"
            )
        frame = "stored" if fits[0] else "shown"
    return photo.orientation if frame == "stored" else UPRIGHT


def turned(array: np.ndarray, orientation: int, back: bool = False) -> np.ndarray:
    """Turns an image from the way it is stored to the way it is shown, or `back`."""
    rows, cols = (-1 if orientation in x else 1 for x in ((3, 4, 6, 7), (2, 3, 7, 8)))
    if orientation <= 4:
        return array[::rows, ::cols]
    return array.swapaxes(0, 1)[::rows, ::cols] if back else array[::rows, ::cols].swapaxes(0, 1)


def has_labels_first(array: np.ndarray, photo: Header) -> bool:
    """Whether probabilities are `(labels, height, width)`, and not `(height, width, labels)`."""
    shape, sizes = array.shape, {photo.size[::-1], photo.stored_size[::-1]}
    if shape[:2] in sizes or shape[1:] in sizes:
        return shape[:2] not in sizes
    first, last = (np.allclose(array.sum(x, dtype=float), 1, atol=0.02) for x in (0, -1))
    if first == last:  # A network's output has the image's shape, or else is square.
        shapes = [*sizes, (1, 1)]
        first, last = (any(_alike(x, size) for size in shapes) for x in (shape[1:], shape[:2]))
    if first != last:
        return first
    if not first and 2 * shape[2] <= min(shape[:2]):
        return False
    raise ValueError(f"either end of {shape} could be the labels. Pass --labels-axis first or last")


def holds_shades(values: np.ndarray) -> bool:
    """Whether a grey image has gradients or noise, where labels would have flat regions."""
    counts = np.bincount(values.ravel())
    if np.count_nonzero(counts) < FEWEST_SHADES:
        return False
    here, right, below = values[:-1, :-1].astype(int), values[:-1, 1:], values[1:, :-1]
    flat = np.bincount(here[(here == right) & (here == below)], minlength=len(counts))
    steps = np.abs([here - right, here - below])
    are_thin = np.median(flat[counts > 0] / counts[counts > 0]) < 0.25
    if not are_thin and np.sum(steps > 2) > 0.05 * np.sum(steps > 0):
        return False
    if np.flatnonzero(counts)[-2] < np.iinfo(values.dtype).max / 2:
        raise ValueError(
            "its many dark greys could be either. Pass --values labels or --values probabilities"
        )
    return True


def has_void(names: list[int]) -> bool:
    """255 is a label of its own in a black and white mask, and among evenly spaced greys."""
    return len(names) > 2 and names[-1] == VOID and int(np.ptp(np.diff(names))) > 1


def _alike(size: Size, other: Size) -> bool:
    return abs(math.log(size[0] * other[1] / (size[1] * other[0]))) < ALIKE
