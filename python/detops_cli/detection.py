"""What `detops detect` does with each image."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detops import training
from detops._files import OwnFiles
from detops.data.images import IMAGE_SUFFIXES, has_more_frames, load_picture
from detops.data.problems import FileError, printable
from detops.models import Detector
from detops.training.evaluation import FALLBACK_THRESHOLD
from detops_cli import detectors
from detops_cli.detection_files import Drawings, YoloLabels, write_coco

_DRAWING = re.compile(r".*-detections(-\d+)?\.jpg", re.DOTALL)


def detect_all(args: argparse.Namespace) -> bool:
    """Returns whether every image was done."""
    images = [image for path in args.images for image in _images_at(path)]
    model = detectors.load(args.model, args.runtime)
    names, threshold = model.class_names, args.threshold
    if threshold is None:
        threshold = model.class_thresholds or FALLBACK_THRESHOLD
    if isinstance(model, Detector):
        model.score_threshold = min(model.score_threshold, float(np.min(threshold)))
    elif args.threshold is not None and args.threshold < model.score_threshold:
        raise ValueError(
            f"--threshold is {args.threshold}, but this export finds only what scores over "
            f"{model.score_threshold}"
        )
    predictor = training.Predictor(model, tile_size=args.tile_size)

    folders = (path if path.is_dir() else path.parent for path in args.images)
    root = Path(os.path.commonpath(list(map(os.path.abspath, folders))))
    drawings = args.draw and Drawings(args.draw, images)
    labels = args.yolo and YoloLabels(args.yolo, root, names)
    results, complete = [], True
    for image in images:
        result = None
        try:
            pixels = load_picture(image)
            if has_more_frames(image):
                _note(f"{image}: only its first frame is read")
            everything = next(predictor([pixels]))
            found = everything.above(threshold)
            results.append(result := _result(image, pixels, found, names))
            if drawings:
                drawings.write(image, training.draw(pixels, found, names))
            if labels:
                labels.write(result)
        except (FileError, OSError) as mistake:
            _note(f"detops detect: {mistake}")
            complete = False
        if result and not args.json:
            _print(result, everything, threshold)
    if args.json:
        print(json.dumps(results))
    if args.coco and results:
        write_coco(args.coco, results, root, names)
    return complete


def _images_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if images := list(_images_under(path)):
        return images
    raise FileNotFoundError(f"there are no images in {path}")


def _images_under(top: Path) -> Iterator[Path]:
    """Leaves out hidden files, and this command's drawings."""
    seen = set()
    for folder, folders, files in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        has_drawings = OwnFiles.LIST in files
        for name in sorted(files):
            skipped = name.startswith(".") or (has_drawings and _DRAWING.fullmatch(name))
            if Path(name).suffix.lower() in IMAGE_SUFFIXES and not skipped:
                yield Path(folder, name)


def _result(
    image: Path, pixels: np.ndarray, found: training.Found, names: Sequence[str]
) -> dict[str, Any]:
    detections = [
        {"name": names[label], "label": label, "score": score, "box": box}
        for box, score, label in zip(*(column.tolist() for column in found), strict=True)
    ]
    height, width, _ = pixels.shape
    return {"image": str(image), "width": width, "height": height, "detections": detections}


def _print(
    result: dict[str, Any], everything: training.Found, threshold: float | Sequence[float]
) -> None:
    for one in result["detections"]:
        names = printable(result["image"]), printable(one["name"])
        print(*names, f"{one['score']:.3f}", *(f"{at:.1f}" for at in one["box"]), sep="\t")
    if not result["detections"]:
        least = "its class's threshold" if np.ndim(threshold) else threshold
        best = everything.scores.max(initial=0)
        _note(f"{result['image']}: nothing scores {least}; the best is {best:.2f}")


def _note(line: str) -> None:
    print(printable(line), file=sys.stderr)
