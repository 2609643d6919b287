"""A saved detector, run on images of any size."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from detops._images import resize_image
from detops.arguments import IntPair, int_pair
from detops.boxes import Detections
from detops.data import load_picture
from detops.data.augmentation import View
from detops.data.tiles import TileSize, check_tile_size, tiles_of
from detops.models import Detector
from detops.models.description import MOST_TILE_OVERLAP, describe
from detops.models.files import find_model, load_model
from detops.models.other_backbones import input_size
from detops.training import seams
from detops.training.exported import ExportedDetector
from detops.training.found import Found

BATCH_SIZE = 8
# An image is searched in tiles too if it has this many times the pixels of any that was learned.
FAR_LARGER = 3

Image = np.ndarray | str | os.PathLike[str]


class _Input(NamedTuple):
    pixels: tf.Tensor
    view: View
    views: int  # of its image


class Predictor:
    """Runs a detector on images as they are, and scales the boxes back.

    Args:
        model: An `SSD`, an `RFCN`, an `ExportedDetector`, or any Keras model from RGB images of 0
            to 255 to `Detections`.
        image_size: `(height, width)` to stretch images to, for a model whose input has no fixed
            size. None gives it each image as it is.
        tile_size: Search each image in tiles of this `(height, width)`, or with False never. None
            follows the model: in tiles if it learned from tiles, and both whole and in tiles if
            the image is far larger than those that it learned from and it is not an export.
    """

    def __init__(
        self,
        model: keras.Model | ExportedDetector,
        *,
        image_size: IntPair | None = None,
        tile_size: TileSize = None,
    ) -> None:
        self.model = model
        if isinstance(model, ExportedDetector):
            fixed = model.input_size
        else:
            fixed = model.image_size if isinstance(model, Detector) else input_size(model)
        self.image_size = fixed if image_size is None else int_pair("image_size", image_size)
        if fixed not in (None, self.image_size):
            raise ValueError(f"`image_size` is {image_size}, but the model takes {fixed}.")
        self.tile_size = check_tile_size(tile_size)
        self._traced = functools.lru_cache(1)(self._trace)

    def __call__(self, images: Iterable[Image]) -> Iterator[Found]:
        """Yields the detections in each image: a file, or an RGB array from 0 to 255."""
        if isinstance(images, str | os.PathLike):
            raise TypeError(f"`images` must be a list, but it is one path: {images}.")
        inputs = itertools.chain.from_iterable(map(self._inputs, images))
        parts = []
        while batch := list(itertools.islice(inputs, BATCH_SIZE if self.image_size else 1)):
            detections = self.detect_batch(tf.stack([one.pixels for one in batch]))
            for (pixels, view, views), found in zip(batch, detections, strict=True):
                parts.append((view, _in_image(found, tuple(pixels.shape[:2]), view)))
                if len(parts) == views:
                    yield parts[0][1] if views == 1 else self._merge(parts)
                    parts = []

    def detect_batch(self, images: tf.Tensor) -> list[Found]:
        """Takes a batch at the model's own size."""
        # A trace holds the limits that the model had at the time.
        limits = tuple(repr(getattr(self.model, x)) for x in getattr(self.model, "OPTIONS", ()))
        outputs = self._traced(limits)(tf.cast(images, tf.float32))
        if isinstance(outputs, Mapping) and outputs.keys() >= set(Detections._fields):
            outputs = [outputs[name] for name in Detections._fields]
        if not isinstance(outputs, tuple | list) or len(outputs) != len(Detections._fields):
            shapes = keras.tree.map_structure(lambda x: str(x.shape), outputs)
            raise ValueError(f"The model must return `Detections`, but it returns {shapes}.")
        *columns, counts = map(np.asarray, outputs)
        return [Found(*(x[row, :count] for x in columns)) for row, count in enumerate(counts)]

    def network_inputs(self, image: Image) -> list[tf.Tensor]:
        """What the model is given of one image: all of it or its tiles, at the model's own size."""
        return [one.pixels for one in self._inputs(image)]

    def _trace(self, _limits: object) -> Callable[[tf.Tensor], Any]:
        if isinstance(self.model, ExportedDetector):
            return self.model.detect
        images = tf.TensorSpec([None, *(self.image_size or (None, None)), 3])
        return tf.function(lambda x: self.model(x), [images], autograph=False)

    def _inputs(self, image: Image) -> Iterator[_Input]:
        pixels = load_picture(image) if isinstance(image, str | os.PathLike) else image
        if len(pixels.shape) != 3 or pixels.shape[2] != 3 or 0 in pixels.shape:
            raise ValueError(f"An image must be (height, width, 3), but it is {pixels.shape}.")
        views = self._views(pixels := np.asarray(pixels))
        for view in views:
            part = view.of_pixels(pixels)
            yield _Input(resize_image(part, self.image_size or part.shape[:2]), view, len(views))

    def _views(self, pixels: np.ndarray) -> list[View]:
        (height, width, _), whole = pixels.shape, [View.whole(pixels)]
        learned = getattr(self.model, "training_images", None)
        from_tiles, tile_size = learned and learned.tiled, self.tile_size
        is_far_larger = learned and height * width > FAR_LARGER * learned.largest_area
        if isinstance(self.model, ExportedDetector):  # Its clients would not cut such tiles.
            is_far_larger = False
        if tile_size is None and learned and (from_tiles or is_far_larger):
            tile_size = learned.view_size
        if not tile_size:
            return whole
        tiles = tiles_of((height, width), tile_size, self._overlap())
        return tiles if learned and from_tiles and not learned.also_whole else tiles + whole

    def _overlap(self) -> float:
        if isinstance(self.model, Detector):
            return describe(self.model).tile_overlap
        return getattr(self.model, "tile_overlap", MOST_TILE_OVERLAP)

    def _merge(self, parts: list[tuple[View, Found]]) -> Found:
        return seams.merge(parts, self._overlap(), getattr(self.model, "iou_threshold", 0.5))


def _in_image(found: Found, size: tuple[int, int], view: View) -> Found:
    boxes = found.boxes * np.tile(view.size / size[::-1], 2) + np.tile(view.corner, 2)
    if (view.size <= view.image_size).all():
        return found._replace(boxes=boxes)
    boxes = np.minimum(boxes, np.tile(view.image_size, 2))
    return found._replace(boxes=boxes).take((boxes[:, 2:] > boxes[:, :2]).all(axis=1))


def load_detector(path: str | os.PathLike[str]) -> Detector:
    """Loads a detector from a `.keras` file or a run's folder. Nothing is downloaded."""
    file = find_model(path)
    model = load_model(file)
    if not isinstance(model, Detector):
        raise ValueError(f"{file} holds a {type(model).__name__}, not a detops detector.")
    return model
