"""Coarse masks made from COCO's true ones, and how close a mask comes to the truth."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage

CROP = 224


class Sample(NamedTuple):
    photo: np.ndarray  # (height, width, 3), from 0 to 255
    truth: np.ndarray  # (height, width): 0 for the background, then the photo's own categories


class Coarsening(NamedTuple):
    """Shrinks a true mask by `factor` and enlarges it again."""

    factor: int
    smooth: bool  # probabilities, as a network gives them; or else one label for each cell

    def __str__(self) -> str:
        return f"{'smooth' if self.smooth else 'blocky'} {self.factor}x"

    def logits(self, truth: np.ndarray) -> np.ndarray:
        labels, cells = int(truth.max()) + 1, -(-np.array(truth.shape) // self.factor)
        shares = tf.image.resize(tf.one_hot(truth, labels), cells, "area")
        if self.smooth:
            return np.log(np.maximum(tf.image.resize(shares, truth.shape), 0.01))
        largest = tf.one_hot(tf.argmax(shares, -1), labels)
        # Odds of 4 to 1, as in `detops refine`.
        return np.asarray(tf.image.resize(largest, truth.shape, "nearest") * np.log(4))


def load(folder: Path, split: str, limit: int) -> list[Sample]:
    """Returns the first `limit` photos that have objects."""
    with contextlib.redirect_stdout(sys.stderr):
        coco = COCO(folder / "annotations" / f"instances_{split}.json")
    samples = []
    for image_id in sorted(coco.imgToAnns)[:limit]:
        with Image.open(folder / split / coco.imgs[image_id]["file_name"]) as image:
            photo = np.asarray(image.convert("RGB"))
        objects = sorted(coco.imgToAnns[image_id], key=lambda found: -found["area"])
        categories = sorted({found["category_id"] for found in objects})
        truth = np.zeros(photo.shape[:2], np.int32)
        for found in objects:  # the smallest ends up on top
            truth[coco.annToMask(found) > 0] = 1 + categories.index(found["category_id"])
        samples.append(Sample(photo, truth))
    return samples


def crops(samples: Sequence[Sample], coarsenings: Sequence[Coarsening]) -> tf.data.Dataset:
    """Endless batches of one, `((logits, photo), one-hot truth)`, each at an object's edge."""
    by_label, colours = (tf.TensorSpec((1, None, None, channels)) for channels in (None, 3))
    return tf.data.Dataset.from_generator(
        lambda: _crops(samples, coarsenings), output_signature=((by_label, colours), by_label)
    )


def _crops(samples: Sequence[Sample], coarsenings: Sequence[Coarsening]) -> Iterator[tuple]:
    rng = np.random.default_rng(0)
    while True:
        photo, truth = samples[int(rng.integers(len(samples)))]
        logits = coarsenings[int(rng.integers(len(coarsenings)))].logits(truth)
        label = rng.choice(np.unique(truth[truth > 0]))
        centre = rng.choice(np.argwhere(_rim(truth == label)))
        window = tuple(slice(start, start + CROP) for start in np.maximum(centre - CROP // 2, 0))
        target = np.eye(logits.shape[-1], dtype=np.float32)[truth[window]]
        yield (logits[window][None], np.float32(photo[window][None])), target[None]


def scores(predicted: np.ndarray, truth: np.ndarray) -> list[tuple[float, float]]:
    """Returns the IoU and the boundary IoU (Cheng et al., 2021) of each category in `truth`."""
    pairs = [(predicted == label, truth == label) for label in np.unique(truth[truth > 0])]
    return [(_iou(got, want), _iou(_rim(got), _rim(want))) for got, want in pairs]


def _iou(first: np.ndarray, second: np.ndarray) -> float:
    return np.sum(first & second) / np.sum(first | second)


def _rim(mask: np.ndarray) -> np.ndarray:
    """The part of a mask that is within 2% of the image's diagonal of its outline."""
    depth = max(1, round(0.02 * np.hypot(*mask.shape)))
    return mask & ~ndimage.minimum_filter(mask, 2 * depth + 1, mode="constant")
