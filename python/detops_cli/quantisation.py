"""What `detops export --int8` does with its dataset."""

import random
import sys
from pathlib import Path
from typing import Any

import keras

from detops import serving, training
from detops.data.problems import printable
from detops.data.reading import Reader
from detops.models import Detector
from detops.serving.edge_files import CALIBRATION_IMAGES
from detops.training.splitting import evaluation_split, training_split

Scores = dict[str, dict[str, float]]


def export_int8(
    model: keras.Model, folder: str, data: str, options: dict[str, Any]
) -> tuple[Path, Scores]:
    """Calibrates on the training images. Returns the file, and the mAP before and after."""
    if not isinstance(model, Detector):
        raise ValueError(f"--int8 is for detectors, but the model is a {type(model).__name__}")
    reader, predictor = Reader(data), training.Predictor(model)
    typical, scored = (
        reader.read(split(reader), model.class_names)
        for split in (training_split, evaluation_split)
    )
    scored.require_pictures(quick=True)
    before = training.evaluate(predictor, scored)
    if before["map"] is None:
        raise ValueError(printable(f"--int8 needs boxes to score, but {data} has none"))

    # A few views of each image, so that the tiles of one do not stand for all.
    draw = random.Random(0)
    samples = draw.sample(typical.samples, min(len(typical.samples), CALIBRATION_IMAGES))
    each = CALIBRATION_IMAGES // max(len(samples), 1)
    views = (predictor.network_inputs(sample.path) for sample in samples)
    images = (x for inputs in views for x in draw.sample(inputs, min(each, len(inputs))))
    path = serving.export(model, folder, int8=images, **options)

    after = training.evaluate(training.ExportedDetector(path), scored)
    print(f"calibrated on {len(samples)} images, scored on {after['images']}", file=sys.stderr)
    return path, {
        name: {key: scores[key] for key in ("map", "map50", "map75")}
        for name, scores in {"float32": before, "int8": after}.items()
    }
