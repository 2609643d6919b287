"""Find the objects in images.

Each line has the image, the class, the score, and x1 y1 x2 y2 in the pixels of the image as it
is shown, after any EXIF rotation. Tabs separate them.
"""

import argparse
import json
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="a model.keras, or the run's folder")
    add("images", metavar="IMAGE", type=Path, nargs="+", help="an image")
    add("--threshold", metavar="SCORE", type=float, default=0.5, help="default: %(default)s")
    add("--draw", metavar="DIR", type=Path, help="draw the boxes, as DIR/NAME-detections.jpg")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    if not 0 <= args.threshold <= 1:
        raise ValueError(f"--threshold must be from 0 to 1, but it is {args.threshold}")
    for image in args.images:
        if not image.is_file():
            raise FileNotFoundError(f"{image} is {'a folder' if image.is_dir() else 'missing'}")
    if args.draw and args.draw.exists() and not args.draw.is_dir():
        raise NotADirectoryError(f"--draw needs a folder, but {args.draw} is a file")

    from detops import data, training
    from detops.data.problems import printable

    model = training.load_detector(args.model)
    model.score_threshold = min(model.score_threshold, args.threshold)
    predictor = training.Predictor(model)
    taken = {image.resolve() for image in args.images}
    results = []
    for image in args.images:
        pixels = data.load_picture(image)
        everything = next(predictor([pixels]))
        found = everything.above(args.threshold)
        if args.draw:
            args.draw.mkdir(parents=True, exist_ok=True)
            drawing = training.draw(pixels, found, model.class_names)
            drawing.save(_drawing_path(args.draw, image, taken), quality=92)
        detections = [
            {"name": model.class_names[label], "label": label, "score": score, "box": box}
            for box, score, label in zip(*(column.tolist() for column in found), strict=True)
        ]
        height, width, _ = pixels.shape
        results.append(
            {"image": str(image), "width": width, "height": height, "detections": detections}
        )
        if args.json:
            continue
        for one in detections:
            names = printable(str(image)), printable(one["name"])
            print(*names, f"{one['score']:.3f}", *(f"{at:.1f}" for at in one["box"]), sep="\t")
        if not detections:
            best = everything.scores.max(initial=0)
            note = f"{image}: nothing scores {args.threshold}; the best is {best:.2f}"
            print(printable(note), file=sys.stderr)
    if args.json:
        print(json.dumps(results))


def _drawing_path(folder: Path, image: Path, taken: set[Path]) -> Path:
    """Numbers a name that belongs to an input or to an earlier drawing, and takes the result."""
    path, number = folder / f"{image.stem}-detections.jpg", 1
    while path.resolve() in taken:
        number += 1
        path = folder / f"{image.stem}-detections-{number}.jpg"
    taken.add(path.resolve())
    return path
