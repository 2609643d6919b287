"""Whether mirroring an image turns objects of one class into another, as it does b and d."""

import contextlib
import re
from collections import Counter

import numpy as np
from PIL import Image

from detops.data.dataset import Dataset
from detops.data.images import load_picture
from detops.data.problems import FileError

_SIDES = re.compile(r"left|right|\b(?:l|r|east|west|c?cw)\b|(?:anti|counter)?.?clockwise")
_MOST_IMAGES, _MOST_OF_A_CLASS = 300, 40
# Objects are compared by their edges: in so many cells a side, pixels a cell, and directions.
_CELLS, _CELL, _DIRECTIONS = 4, 8, 8


def mirrored_classes(dataset: Dataset) -> tuple[str, str] | None:
    """Returns two classes that mirror each other, by their names or by their looks."""
    names = [name for name, count in dataset.class_counts().items() if count]
    if len(names) < 2:
        return None
    first: dict[str, str] = {}
    for name in names:
        words = re.sub(r"[\W_]+", " ", name.lower())
        sideless = _SIDES.sub("*", words)
        if sideless != words and (other := first.setdefault(sideless, name)) != name:
            return other, name

    crops, labels = _crops(dataset)
    if len(set(labels)) < 2:
        return None
    upright, mirrored = _edges(crops), _edges(crops[:, :, ::-1])
    before, after = (labels[_nearest(x, upright)] for x in (upright, mirrored))
    # Of each class's objects that look like their class, those whose mirror image does not.
    changed = Counter(zip(labels[before == labels], after[before == labels], strict=True))

    def turns_into(label: int, other: int) -> bool:
        confused = np.sum((labels == label) & (before == other))
        return changed[label, other] > max(2, 0.4 * np.sum(labels == label), 3 * confused)

    for label, other in changed:
        if label < other and turns_into(label, other) and turns_into(other, label):
            return dataset.class_names[label], dataset.class_names[other]
    return None


def _crops(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Some objects of each class as `(n, side, side, 3)` pixels, and their labels."""
    crops, labels, side, images = [], [], _CELLS * _CELL, 0
    counts: Counter[int] = Counter()
    for index in np.random.default_rng(0).permutation(len(dataset.samples)):
        sample = dataset.samples[index]
        if all(counts[label] >= _MOST_OF_A_CLASS for label in sample.labels[~sample.crowd]):
            continue
        with contextlib.suppress(FileError):  # Training will report that.
            image = Image.fromarray(load_picture(sample.path))
            for box, label in zip(
                sample.boxes[~sample.crowd], sample.labels[~sample.crowd], strict=True
            ):
                if counts[label] < _MOST_OF_A_CLASS:
                    counts[label] += 1
                    crop = image.crop((*box[:2] - 1, *box[2:] + 1))
                    crops.append(np.asarray(crop.resize((side, side))))
                    labels.append(label)
        if (images := images + 1) == _MOST_IMAGES:
            break
    return np.array(crops, np.float32), np.array(labels)


def _edges(crops: np.ndarray) -> np.ndarray:
    """Histograms of oriented gradients (Dalal and Triggs, 2005), which ignore the colours."""
    down, across = np.gradient(crops, axis=(1, 2))
    strength, angle = np.hypot(down, across), np.arctan2(down, across)
    cells = (len(crops), _CELLS, _CELL, _CELLS, _CELL, 3)
    # The power is even, but NumPy takes 30 times as long over negative numbers.
    histograms = [
        (strength * np.abs(np.cos(angle - direction)) ** 8).reshape(cells).sum(axis=(2, 4, 5))
        for direction in np.arange(_DIRECTIONS, dtype=np.float32) * np.pi / _DIRECTIONS
    ]
    features = np.stack(histograms, -1).reshape(len(crops), -1)
    return features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-6)


def _nearest(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each object, the likest of the others."""
    likeness = queries @ known.T
    np.fill_diagonal(likeness, -1)
    return likeness.argmax(axis=1)
