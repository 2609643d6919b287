"""Train, score, export and run two small detectors, with no download.

It draws a dataset of shapes, trains an SSD and a deformable R-FCN on it as `detops train` does,
exports each for TensorFlow Serving, and draws what the exported copies find in unseen images.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default="detops-demo", help="default: %(default)s"
    )


def check(args: argparse.Namespace) -> None:
    if args.out.exists() and not args.out.is_dir():
        raise NotADirectoryError(f"--out needs a folder, but {args.out} is a file")


def run(args: argparse.Namespace) -> None:
    from detops_cli.demo_steps import demonstrate

    demonstrate(args.out)
