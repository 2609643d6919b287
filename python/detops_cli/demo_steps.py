"""What `detops demo` does, from drawing its dataset to calling its exported models."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

import detops
from detops import data, training
from detops._files import OwnFiles
from detops.models import RFCN, SSD, Detector, ResNet
from detops.models.files import CHECKPOINT, MODEL
from detops.training.folder import HISTORY
from detops.training.progress import ProgressBar, to_stderr
from detops.training.shapes import write_shapes
from detops_cli.score_table import score_table

IMAGES = {"train": 640, "val": 32, "test": 100}
RECIPE = training.Recipe(epochs=6, batch_size=8, learning_rate=2e-3)
IMAGES_DRAWN, PICTURE = 4, "detections.png"


def small_ssd(dataset: data.Dataset) -> Detector:
    return SSD.for_dataset(dataset, **_small_sizes())


def small_rfcn(dataset: data.Dataset) -> Detector:
    fewer = {"grid_size": 3, "num_proposals": 48, "hard_examples": 24}
    return RFCN.for_dataset(dataset, **_small_sizes(), **fewer)


def _small_sizes() -> dict[str, Any]:
    return {"image_size": (96, 128), "backbone": ResNet(10, stages=3, width=16), "head_width": 48}


# The title and the maker of each, by the name of its folder.
DETECTORS = {"ssd": ("SSD", small_ssd), "rfcn": ("deformable R-FCN", small_rfcn)}


def demonstrate(out: Path) -> None:
    own = OwnFiles(out)
    _check_folder(own)
    to_stderr(f"drawing {sum(IMAGES.values())} images into {out / 'data'}")
    with tempfile.TemporaryDirectory() as scratch:
        write_shapes(Path(scratch, "data"), IMAGES)
        for file in filter(Path.is_file, Path(scratch).rglob("*")):
            with own.writing(str(file.relative_to(scratch))) as draft:
                shutil.copyfile(file, draft)
    dataset, validation, test = (data.read(out / "data", split) for split in IMAGES)
    boxes = sum(test.class_counts().values())

    rows, strips = [], []
    for name, (title, make_model) in DETECTORS.items():
        run, serving = out / name, out / name / "serving"
        model = training.train(
            make_model,
            dataset,
            run,
            RECIPE,
            validation=validation,
            callbacks=[ProgressBar()],
            overwrite=not (run / CHECKPOINT).exists(),
        )
        own.adopt(f"{name}/{MODEL}")
        own.adopt(f"{name}/{HISTORY}")
        rows.append((title, {**training.evaluate(model, test), "boxes": boxes}))

        to_stderr(f"exporting to {serving}")
        strips.append(_served_strip(detops.export(model, serving), test, model.class_thresholds))

    with own.writing(PICTURE) as draft:
        Image.fromarray(np.vstack(strips)).save(draft)
    print(f"On {len(test.samples)} unseen images:\n{score_table('model', rows)}")
    print(f"The exported models' detections (SSD above, R-FCN below): {out / PICTURE}")


def _check_folder(own: OwnFiles) -> None:
    """Refuses a folder with a dataset or a model that the demo did not leave there."""
    out = own.folder
    runs = (out / name / file for name in DETECTORS for file in (MODEL, HISTORY))
    tops = (out / name for name in (PICTURE, "data", *DETECTORS))
    for path in (*tops, *runs, *(out / "data").rglob("*")):
        if not path.is_dir():
            own.require_free(str(path.relative_to(out)))


def _served_strip(version: Path, dataset: data.Dataset, thresholds: Any) -> np.ndarray:
    """Sends the first images' files to the SavedModel, and draws its answers side by side."""
    paths = [sample.path for sample in dataset.samples[:IMAGES_DRAWN]]
    served = tf.saved_model.load(str(version))
    files = tf.constant([path.read_bytes() for path in paths])
    answer = served.signatures["serving_default"](images=files)
    drawings = []
    for row, path in enumerate(paths):
        found = training.Found(*(answer[name][row].numpy() for name in training.Found._fields))
        sure = found.above(thresholds)
        drawings.append(training.draw(data.load_picture(path), sure, dataset.class_names))
    return np.hstack([np.asarray(drawing) for drawing in drawings])
