"""A labelled dataset from nothing: coloured shapes on cloudy backgrounds."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

# The distance of each corner from the centre, going round.
OUTLINES = {"circle": [1.0] * 40, "star": [1.0, 0.45] * 5, "triangle": [1.0] * 3}
MOST_SHAPES = 4


def write_shapes(
    folder: Path, counts: Mapping[str, int], size: tuple[int, int] = (240, 320), seed: int = 0
) -> None:
    """Writes a COCO dataset with `counts[split]` images of `size` = (height, width) in each."""
    random = np.random.default_rng(seed)
    categories = [{"id": number, "name": name} for number, name in enumerate(OUTLINES, 1)]
    (folder / "annotations").mkdir(parents=True, exist_ok=True)
    for split, count in counts.items():
        (folder / split).mkdir(exist_ok=True)
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for number in range(1, count + 1):
            image, objects = _scene(size, random)
            name = f"{split}-{number:04}.jpg"
            image.save(folder / split / name, quality=90)
            images.append({"id": number, "file_name": name, "height": size[0], "width": size[1]})
            for entry in objects:
                annotations.append({"id": len(annotations) + 1, "image_id": number, **entry})
        contents = {"images": images, "annotations": annotations, "categories": categories}
        (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(contents))


def _scene(
    size: tuple[int, int], random: np.random.Generator
) -> tuple[Image.Image, list[dict[str, Any]]]:
    clouds = random.integers(20, 120, (4, 5, 3), np.uint8)
    image = Image.fromarray(clouds).resize(size[::-1], Image.Resampling.BICUBIC)
    canvas = ImageDraw.Draw(image)
    placed: list[tuple[np.ndarray, float]] = []
    objects = []
    for _ in range(MOST_SHAPES):
        radius = min(size) * random.uniform(0.11, 0.25)
        centre = random.uniform(radius, np.array(size[::-1]) - radius)
        if any(np.linalg.norm(centre - at) < 0.9 * (radius + other) for at, other in placed):
            continue
        placed.append((centre, radius))

        label = int(random.integers(len(OUTLINES)))
        reach = radius * np.array(list(OUTLINES.values())[label])
        angles = 2 * np.pi * (np.arange(len(reach)) / len(reach) + random.random())
        corners = centre + (reach * [np.cos(angles), np.sin(angles)]).T
        color = random.permutation([255, *random.integers(70, 256, 2)])
        canvas.polygon(corners.ravel().tolist(), fill=tuple(color.tolist()))
        box = np.concatenate([corners.min(axis=0), np.ptp(corners, axis=0)])
        objects.append({"category_id": label + 1, "bbox": box.round(1).tolist()})
    return image, objects
