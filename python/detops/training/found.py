"""One image's detections."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Found(NamedTuple):
    """One image's detections, best first: `(n, 4)` boxes in its pixels, scores and labels."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def above(self, threshold: float | Sequence[float]) -> "Found":
        """Those that score `threshold` or more, which is one number or one for each class."""
        least = np.take(threshold, self.labels) if np.ndim(threshold) else threshold
        return self.take(self.scores >= least)

    def take(self, rows: np.ndarray) -> "Found":
        return Found(*(column[rows] for column in self))


def joined(parts: Sequence[Found]) -> Found:
    return Found(*map(np.concatenate, zip(*parts, strict=True)))
