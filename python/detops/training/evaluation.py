"""A detector's mean average precision on a dataset."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import keras
import numpy as np

from detops.data import Dataset
from detops.data.fingerprints import fingerprints, split_fingerprints
from detops.data.progress import with_progress
from detops.training.average_precision import Curve, Truth, class_curves
from detops.training.exported import ExportedDetector
from detops.training.found import Found
from detops.training.prediction import Predictor

FALLBACK_THRESHOLD = 0.5


def evaluate(
    model: keras.Model | ExportedDetector | Predictor,
    dataset: Dataset,
    *,
    include_trained: bool = False,
) -> dict[str, Any]:
    """Scores a detector by COCO's rules, in the pixels of the original images.

    A crowd or difficult object need not be found, and finding it does no harm.

    Args:
        model: Anything that `Predictor` takes, or a `Predictor`.
        dataset: Its labels must be the model's.
        include_trained: Also score the images that `train` taught this model. Otherwise they are
            left out, unless the dataset has no others.

    Returns:
        `"map"` (the mean over IoU 0.5 to 0.95), `"map50"` and `"map75"`; the number of `"images"`
        scored, of those among them that were `"trained_on"`, and of those `"left_out"`; and
        `"classes"`, which has by name the three figures, the number of `"boxes"`, the
        `"threshold"` of the best F1, and the `"precision"` and `"recall"` there. A class without
        boxes has None for its figures, and is left out of the means.
    """
    predictor = model if isinstance(model, Predictor) else Predictor(model)
    check_classes(predictor.model, dataset)
    unseen = unseen_by(predictor.model, dataset)
    scored = unseen if unseen.samples and not include_trained else dataset
    return {
        **score(detect_in(predictor, scored), scored),
        "trained_on": len(scored.samples) - len(unseen.samples),
        "left_out": len(dataset.samples) - len(scored.samples),
    }


def detect_in(predictor: Predictor, dataset: Dataset) -> Iterable[Found]:
    return predictor(sample.path for sample in with_progress(dataset.samples, "scoring"))


def score(detections: Iterable[Found], dataset: Dataset) -> dict[str, Any]:
    """Returns the figures of `evaluate`, given the detections in each of the dataset's images."""
    return figures(curves_of(detections, dataset), dataset)


def curves_of(detections: Iterable[Found], dataset: Dataset) -> dict[int, Curve]:
    if not dataset.samples:
        raise ValueError("`dataset` has no images to score.")
    truths = (Truth(x.boxes, x.labels, x.crowd, x.difficult) for x in dataset.samples)
    return class_curves(zip(truths, detections, strict=True))


def figures(curves: Mapping[int, Curve], dataset: Dataset) -> dict[str, Any]:
    classes = {}
    for label, (name, boxes) in enumerate(dataset.class_counts().items()):
        curve = curves.get(label)
        best = {x: curve and getattr(curve, x) for x in ("precision", "recall", "threshold")}
        classes[name] = {**means([curve] if curve else []), "boxes": boxes, **best}
    return {**means(curves.values()), "images": len(dataset.samples), "classes": classes}


def means(curves: Collection[Curve]) -> dict[str, float | None]:
    """Averages over recalls and classes."""
    precisions = np.array([curve.precisions for curve in curves])
    ious = {"map": slice(None), "map50": slice(0, 1), "map75": slice(5, 6)}
    return {name: float(precisions[:, at].mean()) if curves else None for name, at in ious.items()}


def best_thresholds(curves: Mapping[int, Curve], classes: int) -> tuple[float, ...]:
    """A class that was not found, or has no boxes, gets the median of the others."""
    known = {label: x.threshold for label, x in curves.items() if x.threshold is not None}
    usual = float(np.median(list(known.values()))) if known else FALLBACK_THRESHOLD
    return tuple(known.get(label, usual) for label in range(classes))


def unseen_by(model: keras.Model, dataset: Dataset) -> Dataset:
    learned = getattr(model, "training_images", None)
    return without(dataset, split_fingerprints(learned.fingerprints)) if learned else dataset


def without(dataset: Dataset, known: Collection[str]) -> Dataset:
    """Leaves out the images whose fingerprints are `known`."""
    pairs = zip(dataset.samples, fingerprints(dataset), strict=True)
    return dataclasses.replace(dataset, samples=tuple(x for x, own in pairs if own not in known))


def check_classes(model: keras.Model, dataset: Dataset) -> None:
    names = tuple(getattr(model, "class_names", dataset.class_names))
    if names != tuple(dataset.class_names):
        raise ValueError(
            f"The model's classes are {list(names)}, but the dataset's are "
            f"{list(dataset.class_names)}. Read it with `class_names=model.class_names`."
        )
