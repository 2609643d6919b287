"""The checks of a detector's settings."""

import math
from typing import Any

import numpy as np

from detops.arguments import number_in


def check_class_names(names: Any) -> tuple[str, ...]:
    listed = () if isinstance(names, str) or not np.iterable(names) else tuple(names)
    if not listed or not all(isinstance(n, str) for n in listed) or len(set(listed)) < len(listed):
        raise ValueError(f"`class_names` must list different strings, but it is {names!r}.")
    return tuple(map(str, listed))


def check_class_thresholds(thresholds: Any, classes: int) -> tuple[float, ...] | None:
    if thresholds is None:
        return None
    if np.shape(thresholds) != (classes,):
        raise ValueError(
            f"`class_thresholds` must list {classes} scores, but it is {thresholds!r}."
        )
    return tuple(number_in("class_thresholds", score, 0, 1) for score in thresholds)


def check_anchor_sizes(sizes: Any, image_size: tuple[int, int]) -> tuple[tuple[float, float], ...]:
    if sizes is None:
        sizes = [
            np.round(np.multiply(image_size, (share / stretch, share * stretch)), 1)
            for share in (0.1, 0.2, 0.4, 0.7)
            for stretch in (math.sqrt(0.5), 1, math.sqrt(2))
        ]
    try:
        pairs = tuple((float(height), float(width)) for height, width in sizes)
    except (TypeError, ValueError):
        pairs = ()
    if not pairs or not all(0 < side < math.inf for pair in pairs for side in pair):
        raise ValueError(
            f"`anchor_sizes` must list positive (height, width) pairs, but it is {sizes!r}."
        )
    return pairs
