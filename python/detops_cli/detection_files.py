"""Detections as drawings, and as labels for a labelling tool.

A result is an entry of `detops detect --json`. Labels name their image by its path from `root`.
"""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from detops._files import OwnFiles, replacing
from detops.data.problems import printable


class Drawings:
    """A drawing replaces only an earlier one of the same image. Other names get a number."""

    def __init__(self, folder: Path, inputs: Sequence[Path]) -> None:
        self._own, self._inputs = OwnFiles(folder), {image.resolve() for image in inputs}
        self._numbers: Counter[str] = Counter()

    def write(self, image: Path, drawing: Image.Image) -> None:
        source = str(image.resolve())
        while True:
            self._numbers[image.stem] += 1
            number = self._numbers[image.stem]
            name = f"{image.stem}-detections{f'-{number}' if number > 1 else ''}.jpg"
            is_input = (self._own.folder / name).resolve() in self._inputs
            if self._own.is_free(name, source) and not is_input:
                break
        with self._own.writing(name, source) as draft:
            drawing.save(draft, quality=92)


class YoloLabels:
    """A label file that someone has written or corrected is never replaced."""

    def __init__(self, folder: Path, root: Path, class_names: Sequence[str]) -> None:
        self._own, self._root = OwnFiles(folder), root
        names = "".join(f"{printable(name)}\n" for name in class_names).encode()
        if not (folder / "classes.txt").exists():
            with self._own.writing("classes.txt") as draft:
                draft.write_bytes(names)
        elif (folder / "classes.txt").read_bytes().splitlines() != names.splitlines():
            raise FileExistsError(f"{folder / 'classes.txt'} has other classes than the model")

    def write(self, result: dict[str, Any]) -> None:
        rows, width, height = [], result["width"], result["height"]
        for one in result["detections"]:
            x1, y1, x2, y2 = one["box"]
            centre = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height
            shares = (*centre, (x2 - x1) / width, (y2 - y1) / height)
            rows.append(f"{one['label']} {' '.join(f'{share:.6f}' for share in shares)}\n")
        name = Path(os.path.relpath(result["image"], self._root)).with_suffix(".txt")
        with self._own.writing(str(name), os.path.realpath(result["image"])) as draft:
            draft.write_text("".join(rows))


def write_coco(
    path: Path, results: Sequence[dict[str, Any]], root: Path, class_names: Sequence[str]
) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, result in enumerate(results, 1):
        size = {side: result[side] for side in ("width", "height")}
        images.append({"id": number, "file_name": os.path.relpath(result["image"], root), **size})
        for one in result["detections"]:
            x1, y1, x2, y2 = one["box"]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": one["label"] + 1,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": 0,
                    "score": one["score"],
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(class_names, 1)]
    contents = {"images": images, "annotations": annotations, "categories": categories}
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_text(json.dumps({"info": {}, "licenses": [], **contents}))
