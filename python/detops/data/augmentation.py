"""Random changes to an image that its boxes follow."""

import math
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from detops.data.dataset import Dataset
from detops.data.mirroring import mirrored_classes

_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class Augmentation:
    """How much training images vary. A zero turns a change off.

    Attributes:
        horizontal_flip: Mirror half of the images left to right. None does so unless two of the
            dataset's classes mirror each other.
        vertical_flip: Mirror half of them top to bottom; for images with no natural up.
        zoom: Objects grow or shrink by a factor of up to `1 + zoom`.
        shift: The view moves by up to this part of the image, beyond what the zoom leaves free.
        min_visible: A box with less than this part of its area in view is dropped.
        brightness: Values are scaled by up to this part, up or down.
        contrast: Likewise their distance from the image's mean.
        saturation: Likewise their distance from grey.
    """

    horizontal_flip: bool | None = None
    vertical_flip: bool = False
    zoom: float = 0.25
    shift: float = 0.05
    min_visible: float = 0.4
    brightness: float = 0.15
    contrast: float = 0.15
    saturation: float = 0.2

    def __post_init__(self) -> None:
        for name in ("zoom", "shift", "min_visible", "brightness", "contrast", "saturation"):
            if not 0 <= (value := getattr(self, name)) <= 1:
                raise ValueError(f"Augmentation: `{name}` must be from 0 to 1, but is {value!r}")

    def for_dataset(self, dataset: Dataset) -> "Augmentation":
        """Decides `horizontal_flip` if it is None."""
        if self.horizontal_flip is not None:
            return self
        return replace(self, horizontal_flip=mirrored_classes(dataset) is None)

    def choose_view(self, pixels: np.ndarray, random: np.random.Generator) -> "View":
        """Draws a zoom, a shift and the flips."""
        size = np.array(pixels.shape[1::-1])
        scale = math.exp(random.uniform(-1, 1) * math.log1p(self.zoom))
        view = np.maximum(np.rint(size * scale), 1).astype(int)
        corner = (size - view) * random.random(2) + size * self.shift * random.uniform(-1, 1, 2)
        corner = np.rint(corner).astype(int).clip(1 - view, size - 1)
        flips = (random.random(2) < 0.5) & [bool(self.horizontal_flip), self.vertical_flip]
        return View(size, corner, view, flips, self.min_visible)

    def recolor(self, pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """All three colour changes as one affine map `(4, 3)`, to apply after resizing."""
        ranges = np.array([self.brightness, self.contrast, self.saturation])
        brightness, contrast, saturation = 1 + ranges * random.uniform(-1, 1, 3)
        mix = saturation * np.eye(3) + (1 - saturation) * _LUMA[:, None]
        offset = np.full(3, (1 - contrast) * (_mean_color(pixels) @ _LUMA))
        return (brightness * np.vstack([contrast * mix, offset])).astype(np.float32)


@dataclass(frozen=True)
class View:
    """A window on an image, which may reach past its edges. All pairs are (x, y)."""

    image_size: np.ndarray
    corner: np.ndarray
    size: np.ndarray
    flips: np.ndarray
    min_visible: float = 0

    @classmethod
    def whole(cls, pixels: np.ndarray) -> "View":
        size = np.array(pixels.shape[1::-1])
        return cls(size, 0 * size, size, np.zeros(2, bool))

    def of_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return self._flipped(cut_window(pixels, self.corner, self.size))

    def of_boxes(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The boxes that stay in view, and a mask of which those are. All are in fractions."""
        moved = (boxes.reshape(-1, 2, 2) * self.image_size - self.corner) / self.size
        clipped = moved.clip(0, 1)
        kept = (_area(clipped) > 0) & (_area(clipped) >= self.min_visible * _area(moved))
        return np.where(self.flips, 1 - clipped[:, ::-1], clipped)[kept].reshape(-1, 4), kept

    def of_mask(self, mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """The view of a mask of any resolution, stretched to `size`."""
        scale = mask.shape[::-1] / self.image_size
        window = np.concatenate([self.corner * scale, (self.corner + self.size) * scale])
        image = Image.fromarray(mask.astype(np.uint8) * 255).transform(
            size, Image.Transform.EXTENT, tuple(window), Image.Resampling.BILINEAR
        )
        return self._flipped(np.asarray(image) > 127)

    def _flipped(self, array: np.ndarray) -> np.ndarray:
        return array[:: -1 if self.flips[1] else 1, :: -1 if self.flips[0] else 1]


def cut_window(pixels: np.ndarray, corner: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The window of `size` at `corner`, both (x, y), with the mean colour outside the image."""
    (left, top), (width, height) = corner, size
    inside = pixels[max(top, 0) : top + height, max(left, 0) : left + width]
    if inside.shape[:2] == (height, width):
        return inside
    window = np.empty((height, width, 3), np.uint8)
    window[:] = np.tile(_mean_color(pixels).astype(np.uint8), (width, 1))
    window[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return window


def _mean_color(pixels: np.ndarray) -> np.ndarray:
    return pixels[::8, ::8].mean(axis=(0, 1))


def _area(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 1] - corners[:, 0]).prod(axis=-1)
