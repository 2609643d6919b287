"""Train a detector on a Pascal VOC, COCO or YOLO dataset.

It writes DIR/model.keras. If the run is stopped, the same command resumes it. It uses every GPU,
and every worker in TF_CONFIG if that is set.
"""

import argparse
import functools
import math
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

FLIPS = ("horizontal", "both", "none")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help="the dataset's folder, or an annotation file")
    add("--model", choices=("ssd", "rfcn"), required=True, help="the kind of detector")
    add("--out", metavar="DIR", type=Path, required=True, help="the run's folder")
    add("--split", metavar="NAME", help="what to train on (default: train, or everything)")
    add("--val-split", metavar="NAME", help="what to report mAP on (default: val, or a tenth)")
    add("--overwrite", action="store_true", help="replace an earlier run in DIR")

    add = parser.add_argument_group("training").add_argument
    add(
        "--epochs", metavar="N", type=_at_least(1), help="default: 12 to 100, by the dataset's size"
    )
    add("--batch-size", metavar="N", type=_at_least(1), help="over all devices (default: 4)")
    add("--learning-rate", metavar="RATE", type=_rate, help="default: 0.001")
    add("--flip", choices=FLIPS, default=FLIPS[0], help="how to mirror (default: %(default)s)")
    add("--seed", metavar="N", type=_at_least(0), help="default: 0")

    add = parser.add_argument_group("model").add_argument
    add("--image-size", metavar="WxH", type=_size, help="default: fitted to the dataset")
    add(
        "--backbone", choices=("resnet18", "resnet50"), default="resnet18", help="default: resnet18"
    )
    add(
        "--weights",
        metavar="SOURCE",
        default="imagenet",
        help="the backbone's: imagenet (default), random, or a folder with a model.safetensors",
    )
    add("--deformable-conv", action="store_true", help="in the backbone's last stage")
    add("--plain-pooling", action="store_true", help="R-FCN without deformable pooling")


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"needs an integer from {least}, but it is {text!r}")
        return int(text)

    return parse


def _rate(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"needs a positive number, but it is {text!r}")


def _size(text: str) -> tuple[int, int]:
    """Returns (height, width)."""
    found = re.fullmatch(r"(\d+)(?:x(\d+))?", text)
    if not found or not all(32 <= int(side) <= 4096 for side in found.groups(found[1])):
        raise argparse.ArgumentTypeError(
            f"needs a side or WIDTHxHEIGHT, from 32 to 4096, but it is {text!r}"
        )
    return int(found[2] or found[1]), int(found[1])


def run(args: argparse.Namespace) -> None:
    if args.plain_pooling and args.model != "rfcn":
        raise ValueError(f"--plain-pooling is for --model rfcn, but the model is {args.model}")

    from detops import models, training
    from detops.data import Augmentation
    from detops.models.files import MODEL
    from detops.training.folder import RunFolder

    RunFolder(args.out, args.overwrite).check()
    given = {
        name: getattr(args, name) for name in ("epochs", "batch_size", "learning_rate", "seed")
    }
    recipe = training.Recipe(
        **{name: value for name, value in given.items() if value is not None},
        augmentation=Augmentation(args.flip != "none", vertical_flip=args.flip == "both"),
    )
    pooling: dict[str, Any] = {"deformable_pooling": False} if args.plain_pooling else {}
    make_model = functools.partial(
        (models.SSD if args.model == "ssd" else models.RFCN).for_dataset,
        image_size=args.image_size,
        backbone=args.backbone,
        weights=None if args.weights == "random" else args.weights,
        deformable_convolution=args.deformable_conv,
        **pooling,
    )

    # The summaries wait until training starts, so that a mistake is the only line.
    lines: list[str] = []

    def report(line: str) -> None:
        print(*lines, line, sep="\n", file=sys.stderr, flush=True)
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
        overwrite=args.overwrite,
        report=report,
    )
    print(args.out / MODEL)
