"""Find the objects in images.

Each line has the image, the class, the score, and x1 y1 x2 y2 in the pixels of the image as it
is shown, after any EXIF rotation. Tabs separate them. A bad file is named and passed over, and the
exit status is then 2.
"""

import argparse
from pathlib import Path

from detops_cli.options import add_model, add_tile_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("images", metavar="IMAGE", type=Path, nargs="+", help="an image, or a folder of them")
    add("--threshold", metavar="SCORE", type=float, help="default: each class's own, or else 0.5")
    add_tile_size(add, "as the model learned")
    add("--draw", metavar="DIR", type=Path, help="draw the boxes, as DIR/NAME-detections.jpg")
    add("--coco", metavar="FILE", type=Path, help="write the boxes as COCO labels, to a .json")
    add("--yolo", metavar="DIR", type=Path, help="write the boxes as YOLO labels")
    add("--json", action="store_true", help="print JSON")


def check(args: argparse.Namespace) -> None:
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        raise ValueError(f"--threshold must be from 0 to 1, but it is {args.threshold}")
    for option, folder in {"--draw": args.draw, "--yolo": args.yolo}.items():
        if folder and folder.exists() and not folder.is_dir():
            raise NotADirectoryError(f"{option} needs a folder, but {folder} is a file")
    if args.coco and (args.coco.suffix.lower() != ".json" or args.coco.is_dir()):
        raise ValueError(f"--coco needs a file that ends in .json, but it is {args.coco}")


def run(args: argparse.Namespace) -> None:
    from detops_cli.detection import detect_all

    if not detect_all(args):
        raise SystemExit(2)
