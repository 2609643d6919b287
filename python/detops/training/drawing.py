"""Detections drawn on their image."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detops.data.problems import printable
from detops.training.prediction import Found

# Steps of the golden ratio round the hue circle keep any number of classes apart.
HUE_STEP = 0.618


def draw(pixels: np.ndarray, found: Found, class_names: Sequence[str]) -> Image.Image:
    """Returns a copy of a uint8 RGB image with each box, its class and its score."""
    image = Image.fromarray(pixels)
    canvas = ImageDraw.Draw(image)
    unit = max(1, round(max(image.size) / 400))
    font = ImageFont.load_default(8 + 3 * unit)
    # The best go last, so that they lie on top.
    rows = list(zip(found.boxes.tolist(), found.scores, found.labels, strict=True))[::-1]
    for box, _, label in rows:
        canvas.rectangle(box, outline=_color(label), width=max(2, unit))
    for (x, y, _, _), score, label in rows:
        text = f"{printable(class_names[label])} {score:.2f}"
        _, _, width, height = canvas.textbbox((2, 2), text, font)
        x, y = max(0, min(x, image.width - width - 2)), max(0, y - height)
        canvas.rectangle((x, y, x + width + 2, y + height), fill=_color(label))
        canvas.text((x + 2, y), text, fill="black", font=font)
    return image


def _color(label: int) -> tuple[int, ...]:
    hue = (0.15 + label * HUE_STEP) % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1))
