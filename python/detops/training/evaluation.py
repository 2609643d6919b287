"""Mean average precision, computed by pycocotools."""

import contextlib
import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detops.data import Dataset
from detops.models import Detector
from detops.training.prediction import Found, Predictor


def evaluate(model: Detector | Predictor, dataset: Dataset) -> dict[str, Any]:
    """Scores a detector by COCO's rules, in the pixels of the original images.

    A crowd or difficult object need not be found, and finding it does no harm.

    Returns:
        `"map"` (the mean over IoU 0.5 to 0.95), `"map50"`, `"map75"`, the number of `"images"`,
        and `"classes"`, which has the three figures and the number of `"boxes"` by name. A class
        without boxes has None for its figures, and is left out of the means.
    """
    predictor = model if isinstance(model, Predictor) else Predictor(model)
    check_classes(predictor.model, dataset)
    return score(predictor(sample.path for sample in dataset.samples), dataset)


def score(detections: Iterable[Found], dataset: Dataset) -> dict[str, Any]:
    """Does what `evaluate` does, given the detections in each of the dataset's images."""
    if not dataset.samples:
        raise ValueError("`dataset` has no images to score.")
    truths, guesses = [], []
    for image, (sample, found) in enumerate(zip(dataset.samples, detections, strict=True)):
        for box, label, crowd, difficult in zip(
            sample.boxes, sample.labels, sample.crowd, sample.difficult, strict=True
        ):
            # COCO has no difficult objects, but treats so those whose area is out of range.
            flags = {"iscrowd": int(crowd), **({"area": -1} if difficult else {})}
            truths.append(_annotation(image, box, label) | flags)
        for box, confidence, label in zip(*found, strict=True):
            guesses.append(_annotation(image, box, label) | {"score": float(confidence)})

    with contextlib.redirect_stdout(io.StringIO()):
        judge = COCOeval(_index(truths, dataset), _index(guesses, dataset), "bbox")
        judge.params.areaRng, judge.params.maxDets = [[0, np.inf]], [100]
        judge.evaluate()
        judge.accumulate()
    precision = judge.eval["precision"][..., 0, 0]  # (IoU, recall, class)
    counts = dataset.class_counts()
    classes = {
        name: {**_means(precision[..., label]), "boxes": counts[name]}
        for label, name in enumerate(dataset.class_names)
    }
    return {**_means(precision), "images": len(dataset.samples), "classes": classes}


def check_classes(model: Detector, dataset: Dataset) -> None:
    if tuple(model.class_names) != tuple(dataset.class_names):
        raise ValueError(
            f"The model's classes are {list(model.class_names)}, but the dataset's are "
            f"{list(dataset.class_names)}. Read it with `class_names=model.class_names`."
        )


def _annotation(image: int, box: np.ndarray, label: int) -> dict[str, Any]:
    x1, y1, x2, y2 = box.tolist()
    return {
        "image_id": image,
        "category_id": int(label),
        "bbox": [x1, y1, x2 - x1, y2 - y1],
        "area": (x2 - x1) * (y2 - y1),
    }


def _index(annotations: list[dict[str, Any]], dataset: Dataset) -> COCO:
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in range(len(dataset.samples))],
        "categories": [{"id": label} for label in range(len(dataset.class_names))],
        # pycocotools takes id 0 to mean "unmatched".
        "annotations": [{"id": number, **entry} for number, entry in enumerate(annotations, 1)],
    }
    index.createIndex()
    return index


def _means(precision: np.ndarray) -> dict[str, float | None]:
    """Averages over recalls and classes; -1 marks a class without boxes."""
    parts = {"map": precision, "map50": precision[0], "map75": precision[5]}
    return {
        name: float(part[part >= 0].mean()) if (part >= 0).any() else None
        for name, part in parts.items()
    }
