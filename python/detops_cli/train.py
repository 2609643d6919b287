"""Train a detector on a Pascal VOC, COCO or YOLO dataset.

It writes DIR/model.keras. If the run is stopped, the same command resumes it. It uses every GPU,
and every worker in TF_CONFIG if that is set.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

from detops_cli.options import add_tile_size, at_least, rate, size

# Each choice's horizontal and vertical flip.
FLIPS = {
    "auto": (None, False),
    "horizontal": (True, False),
    "both": (True, True),
    "none": (False, False),
}
PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")
BACKBONES = ("mobilenetv3", "resnet18", "resnet50")
IN_THE_RECIPE = (
    "epochs",
    "batch_size",
    "learning_rate",
    "seed",
    "patience",
    "precision",
    "tile_size",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="the dataset's folder, or an annotation file")
    add("--model", choices=("ssd", "rfcn"), required=True, help="the kind of detector")
    add("--out", metavar="DIR", type=Path, required=True, help="the run's folder")
    add("--split", metavar="NAME", help="what to train on (default: train, or everything)")
    add("--val-split", metavar="NAME", help="what to report mAP on (default: val, or a tenth)")
    add("--overwrite", action="store_true", help="start again, and replace the run in DIR")

    add = parser.add_argument_group("training").add_argument
    add("--epochs", metavar="N", type=at_least(1), help="default: 12 to 100, by the dataset's size")
    add("--patience", metavar="N", type=at_least(1), help="stop after N epochs with no better mAP")
    add("--batch-size", metavar="N", type=at_least(1), help="over all devices (default: 4)")
    add("--learning-rate", metavar="RATE", type=rate, help="default: 0.001")
    add("--precision", choices=PRECISIONS, help="default: float32")
    add("--flip", choices=FLIPS, default="auto", help="default: horizontal, unless classes mirror")
    add("--seed", metavar="N", type=at_least(0), help="default: 0")
    add_tile_size(add, "tiles if the objects would shrink too far")

    add = parser.add_argument_group("model").add_argument
    add("--image-size", metavar="WxH", type=size, help="default: fitted to the dataset")
    add("--backbone", choices=BACKBONES, help="default: mobilenetv3, where it can be")
    add(
        "--weights",
        metavar="SOURCE",
        default="imagenet",
        help="imagenet (default), random, a folder with a model.safetensors, "
        "or a run or .keras file to fine-tune",
    )
    add("--deformable-conv", action="store_true", help="in the backbone's last stage")
    add("--plain-pooling", action="store_true", help="R-FCN without deformable pooling")


def check(args: argparse.Namespace) -> None:
    if args.plain_pooling and args.model != "rfcn":
        raise ValueError(f"--plain-pooling is for --model rfcn, but the model is {args.model}")


def run(args: argparse.Namespace) -> None:
    from detops import models, training
    from detops.data import Augmentation
    from detops.models.files import MODEL
    from detops.training.folder import RunFolder
    from detops.training.progress import ProgressBar, to_stderr

    RunFolder(args.out, args.overwrite).check()
    recipe = training.Recipe(
        **_given({name: getattr(args, name) for name in IN_THE_RECIPE}),
        augmentation=Augmentation(*FLIPS[args.flip]),
    )
    options = {
        "image_size": args.image_size,
        "backbone": args.backbone,
        "deformable_convolution": args.deformable_conv or None,
        "deformable_pooling": False if args.plain_pooling else None,
    }
    make_model = functools.partial(
        (models.SSD if args.model == "ssd" else models.RFCN).for_dataset,
        weights=None if args.weights == "random" else args.weights,
        **_given(options),
    )

    # The summaries wait until training starts, so that a mistake is the only line.
    lines: list[str] = []

    def report(line: str) -> None:
        to_stderr("\n".join([*lines, line]))
        lines.clear()

    dataset, validation = training.read_for_training(
        args.data, args.split, args.val_split, report=lines.append
    )
    training.train(
        make_model,
        dataset,
        args.out,
        recipe,
        validation=validation,
        callbacks=[ProgressBar()],
        overwrite=args.overwrite,
        report=report,
    )
    print(args.out / MODEL)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
