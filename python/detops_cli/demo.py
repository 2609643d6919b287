"""Train, score, export and run two small detectors, with no download.

It draws a dataset of shapes, trains an SSD and a deformable R-FCN on it as `detops train` does,
exports each for TensorFlow Serving, and draws what the exported copies find in unseen pictures.
"""

import argparse
import functools
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from detops_cli.evaluate import table

if TYPE_CHECKING:
    from PIL import Image

    from detops.data import Dataset
    from detops.models import Detector

PICTURES = {"train": 640, "val": 32, "test": 100}
EPOCHS = 6
PICTURES_DRAWN = 4
# Marks a folder as the demo's own, and so as safe to write to again.
MARK = ".detops-demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default="detops-demo", help="default: %(default)s"
    )


def run(args: argparse.Namespace) -> None:
    out: Path = args.out
    _claim(out)

    from PIL import Image

    import detops
    from detops import data, training
    from detops.training.shapes import write_shapes

    print(f"drawing {sum(PICTURES.values())} pictures into {out / 'data'}", file=sys.stderr)
    write_shapes(out / "data", PICTURES)
    dataset, validation, test = (data.read(out / "data", split) for split in PICTURES)

    rows, strips = [], []
    for name, kind in (("ssd", detops.models.SSD), ("rfcn", detops.models.RFCN)):
        training.train(
            functools.partial(_small, kind),
            dataset,
            out / name,
            training.Recipe(epochs=EPOCHS, batch_size=8, learning_rate=2e-3),
            validation=validation,
            overwrite=True,
        )
        model = training.load_detector(out / name)
        title = "SSD" if name == "ssd" else "deformable R-FCN"
        boxes = sum(test.class_counts().values())
        rows.append((title, {**training.evaluate(model, test), "boxes": boxes}))

        print(f"exporting to {out / name / 'serving'}", file=sys.stderr)
        shutil.rmtree(out / name / "serving", ignore_errors=True)
        strips.append(_served_strip(detops.export(model, out / name / "serving"), test))

    sheet = Image.new("RGB", (strips[0].width, sum(strip.height for strip in strips)))
    for row, strip in enumerate(strips):
        sheet.paste(strip, (0, row * strip.height))
    sheet.save(out / "detections.png")
    print(f"On {len(test.samples)} unseen pictures:\n{table('model', rows)}")
    print(f"The exported models' detections (SSD above, R-FCN below): {out / 'detections.png'}")


def _claim(out: Path) -> None:
    """Refuses a folder in which the demo would replace something that it did not make."""
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"--out needs a folder, but {out} is a file")
    for name in ("data", "ssd", "rfcn", "detections.png"):
        if (out / name).exists() and not (out / MARK).exists():
            raise FileExistsError(f"the demo would overwrite {out / name}; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARK).touch()


def _small(kind: "type[Detector]", dataset: "Dataset") -> "Detector":
    from detops.models import RFCN, ResNet

    fewer = {"grid_size": 3, "num_proposals": 48, "hard_examples": 24} if kind is RFCN else {}
    backbone = ResNet(10, stages=3, width=16)
    return kind.for_dataset(
        dataset, image_size=(96, 128), backbone=backbone, head_width=48, **fewer
    )


def _served_strip(version: Path, dataset: "Dataset") -> "Image.Image":
    """Sends the first pictures' files to the SavedModel, and draws its answers side by side."""
    import numpy as np
    import tensorflow as tf
    from PIL import Image

    from detops import data, training

    paths = [sample.path for sample in dataset.samples[:PICTURES_DRAWN]]
    served = tf.saved_model.load(str(version))
    files = tf.constant([path.read_bytes() for path in paths])
    answer = served.signatures["serving_default"](images=files)
    drawings = []
    for row, path in enumerate(paths):
        found = training.Found(*(answer[name][row].numpy() for name in training.Found._fields))
        drawings.append(
            training.draw(data.load_picture(path), found.above(0.5), dataset.class_names)
        )
    return Image.fromarray(np.hstack([np.asarray(drawing) for drawing in drawings]))
