"""What `detops export --int8` does with its dataset."""

import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from detops import serving, training
from detops.data import Dataset
from detops.data.problems import printable
from detops.data.reading import Reader
from detops.models import Detector
from detops.serving.edge_files import CALIBRATION_IMAGES
from detops.training.evaluation import unseen_by
from detops.training.splitting import evaluation_split, training_split

Scores = dict[str, dict[str, float]]


def export_int8(
    model: keras.Model, folder: str, data: str, options: dict[str, Any]
) -> tuple[Path, Scores]:
    """Calibrates on the training images. Returns the file, and the mAP before and after."""
    if not isinstance(model, Detector):
        raise ValueError(f"--int8 is for detectors, but the model is a {type(model).__name__}")
    reader = Reader(data)
    typical, scored = (
        reader.read(split(reader), model.class_names)
        for split in (training_split, evaluation_split)
    )
    scored.require_pictures(quick=True)
    samples = unseen_by(model, scored).samples or scored.samples
    if all((sample.crowd | sample.difficult).all() for sample in samples):
        raise ValueError(printable(f"--int8 needs boxes to score, but {data} has none"))

    path = serving.export(model, folder, int8=calibration_images(model, typical), **options)
    before, after = (training.evaluate(x, scored) for x in (model, training.ExportedDetector(path)))
    print(f"scored on {after['images']} images", file=sys.stderr)
    return path, {
        name: {key: scores[key] for key in ("map", "map50", "map75")}
        for name, scores in {"float32": before, "int8": after}.items()
    }


def calibration_images(model: Detector, dataset: Dataset) -> Iterator[tf.Tensor]:
    """Inputs as the network sees them. The tiles of one image do not stand for all."""
    draw, predictor = random.Random(0), training.Predictor(model)
    samples = draw.sample(dataset.samples, min(len(dataset.samples), CALIBRATION_IMAGES))
    for sample in samples:
        inputs = predictor.network_inputs(sample.path)
        yield from draw.sample(inputs, min(CALIBRATION_IMAGES // len(samples), len(inputs)))
