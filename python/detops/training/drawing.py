"""Detections drawn on their image."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from detops.data.drawing import draw_boxes
from detops.training.found import Found


def draw(pixels: np.ndarray, found: Found, class_names: Sequence[str]) -> Image.Image:
    """Returns a copy of a uint8 RGB image with each box, its class and its score."""
    image, labels = Image.fromarray(pixels), found.labels.tolist()
    captions = [
        f"{class_names[x]} {score:.2f}" for x, score in zip(labels, found.scores, strict=True)
    ]
    draw_boxes(image, found.boxes.tolist(), labels, captions)
    return image
