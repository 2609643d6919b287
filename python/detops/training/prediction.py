"""A saved detector, run on images of any size."""

import itertools
import os
import zipfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from detops._images import resize_image
from detops.data import load_picture
from detops.models import Detector
from detops.models.files import find_model, load_model

BATCH_SIZE = 8


class Found(NamedTuple):
    """One image's detections, best first: `(n, 4)` boxes in its pixels, scores and labels."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def above(self, threshold: float) -> "Found":
        return Found(*(column[self.scores >= threshold] for column in self))


class Predictor:
    """Runs a detector on images as they are, and scales the boxes back."""

    def __init__(self, model: Detector) -> None:
        self.model = model
        images = tf.TensorSpec([None, *model.image_size, 3])
        self._detect = tf.function(model.detect, input_signature=[images], autograph=False)

    def __call__(self, images: Iterable[np.ndarray | str | os.PathLike[str]]) -> Iterator[Found]:
        """Yields the detections in each image: a file, or an RGB array from 0 to 255."""
        if isinstance(images, str | os.PathLike):
            raise TypeError(f"`images` must be a list, but it is one path: {images}.")
        prepared = map(self._prepare, images)
        while batch := list(itertools.islice(prepared, BATCH_SIZE)):
            resized, scales = zip(*batch, strict=True)
            found = {name: rows.numpy() for name, rows in self._detect(tf.stack(resized)).items()}
            for row, (scale, count) in enumerate(zip(scales, found["counts"], strict=True)):
                boxes, scores, labels = (found[name][row, :count] for name in Found._fields)
                yield Found(boxes * scale, scores, labels)

    def _prepare(self, image: np.ndarray | str | os.PathLike[str]) -> tuple[tf.Tensor, np.ndarray]:
        pixels = load_picture(image) if isinstance(image, str | os.PathLike) else image
        if len(pixels.shape) != 3 or pixels.shape[2] != 3 or 0 in pixels.shape:
            raise ValueError(f"An image must be (height, width, 3), but it is {pixels.shape}.")
        scale_y, scale_x = np.divide(pixels.shape[:2], self.model.image_size)
        return resize_image(pixels, self.model.image_size), np.tile([scale_x, scale_y], 2)


def load_detector(path: str | os.PathLike[str]) -> Detector:
    """Loads a detector from a `.keras` file or a run's folder. Nothing is downloaded."""
    file = find_model(path)
    if file.suffix != ".keras" or not zipfile.is_zipfile(file):
        raise ValueError(f"{file} is not a .keras model file.")
    model = load_model(file)
    if not isinstance(model, Detector):
        raise ValueError(f"{file} holds a {type(model).__name__}, not a detops detector.")
    return model
