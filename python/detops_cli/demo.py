"""Train, score, export and run two small detectors, with no download.

It draws a dataset of shapes, trains an SSD and a deformable R-FCN on it as `detops train` does,
exports each for TensorFlow Serving, and draws what the exported copies find in unseen images.
"""

import argparse
from pathlib import Path

# Marks a folder as the demo's own, and so as safe to write to again.
MARK = ".detops-demo"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", type=Path, default="detops-demo", help="default: %(default)s"
    )


def run(args: argparse.Namespace) -> None:
    _claim(args.out)
    from detops_cli.demo_steps import demonstrate

    demonstrate(args.out)


def _claim(out: Path) -> None:
    """Refuses a folder in which the demo would replace something that it did not make."""
    if out.exists() and not out.is_dir():
        raise NotADirectoryError(f"--out needs a folder, but {out} is a file")
    for name in ("data", "ssd", "rfcn", "detections.png"):
        if (out / name).exists() and not (out / MARK).exists():
            raise FileExistsError(f"the demo would overwrite {out / name}; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARK).touch()
