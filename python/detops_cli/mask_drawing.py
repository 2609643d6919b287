"""Masks drawn over their image."""

import colorsys
from pathlib import Path

import numpy as np
from PIL import Image

from detops._files import replacing
from detops_cli.refinement import Mask


def draw(path: Path, image: np.ndarray, *masks: Mask) -> None:
    """Lays each mask over the image, side by side. Unknown pixels are grey."""
    panels = []
    for mask in masks:
        colours = distinct_colours(np.arange(mask.names.max() + 1))
        own = np.reshape(mask.palette or [], (-1, 3))[: len(colours)]
        colours[: len(own)] = own
        # Label -1 reads the last row.
        tint = np.vstack([colours, [160] * 3])[mask.labels()]
        panels.append((image + tint) // 2)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        Image.fromarray(np.hstack(panels).astype(np.uint8)).save(draft)


def distinct_colours(labels: np.ndarray) -> np.ndarray:
    """Black for 0, then hues a golden angle apart, as `(labels, 3)`."""
    hues = [
        colorsys.hsv_to_rgb(label * 0.381966 % 1, 0.85, 255.0 * (label > 0)) for label in labels
    ]
    return np.array(hues, np.int64)
