"""Draws a small YOLO dataset: one class, large objects, and images of mixed shapes."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

IMAGES = {"train": 150, "val": 60, "test": 100}


def texture(size: np.ndarray, random: np.random.Generator) -> Image.Image:
    """Clouds of colour, at a random scale."""
    cells = random.integers(3, 40)
    colours = random.uniform(40, 215, 3) + random.normal(0, 35, (cells, cells, 3))
    image = Image.fromarray(colours.clip(0, 255).astype(np.uint8))
    return image.resize(tuple(size), Image.Resampling.BICUBIC)


def creature(size: np.ndarray, random: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    """The mask of a body with thin limbs, which decide its box, and the body's centre."""
    mask = Image.new("L", tuple(size))
    canvas = ImageDraw.Draw(mask)
    radii = size * random.uniform(0.12, 0.33, 2)
    centre = random.uniform(radii, size - radii)
    canvas.ellipse([*(centre - radii), *(centre + radii)], 255)
    for angle in random.uniform(0, 2 * np.pi, 4):
        tip = centre + radii * random.uniform(1.1, 1.7) * [np.cos(angle), np.sin(angle)]
        canvas.line([*centre, *tip], 255, int(radii.min() / 4))
    return mask, centre


def write_scene(image_file: Path, random: np.random.Generator) -> None:
    size = random.integers(200, 640, 2)
    image, rows = texture(size, random), []
    for _ in range(6):  # clutter
        corners = random.uniform(0, size, (3, 2)).ravel().tolist()
        ImageDraw.Draw(image).polygon(corners, tuple(random.integers(0, 256, 3)))
    for _ in range(random.choice([1, 2], p=[0.8, 0.2])):
        mask, centre = creature(size, random)
        image.paste(texture(size, random), mask=mask.filter(ImageFilter.GaussianBlur(1.5)))
        for eye in centre + np.outer([-1, 1], [size[0] / 25, 0]):
            ImageDraw.Draw(image).circle(tuple(eye), size.min() / 45, "black", "white", 2)
        low, high = np.reshape(mask.getbbox() or (), (2, 2)) / size
        rows.append(" ".join(map(str, [0, *(low + high) / 2, *(high - low)])))
    image.save(image_file, quality=85)
    image_file.with_suffix(".txt").write_text("\n".join(rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_objects", description=__doc__)
    parser.add_argument("out", metavar="DIR", type=Path, help="a new folder")
    out, random = parser.parse_args().out, np.random.default_rng(0)
    for split, count in IMAGES.items():
        (out / split).mkdir(parents=True)
        for index in range(count):
            write_scene(out / split / f"{index}.jpg", random)
    (out / "classes.txt").write_text("creature\n")


if __name__ == "__main__":
    main()
