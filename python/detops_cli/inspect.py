"""Count a dataset's images and boxes, and list its problems.

The format (Pascal VOC, COCO or YOLO) is recognised by itself, and the images are decoded.
The exit status is 2 if an annotation file is broken.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="the dataset's folder, or an annotation file")
    parser.add_argument("--split", metavar="NAME", help="only this split (default: everything)")
    parser.add_argument("--all", action="store_true", help="list every problem, not a few a kind")
    parser.add_argument(
        "--decode-all", action="store_true", help="decode every image, even of more than 10,000"
    )
    parser.add_argument(
        "--draw", metavar="DIR", type=Path, help="draw a contact sheet and a chart of the boxes"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every problem")


def check(args: argparse.Namespace) -> None:
    if args.draw and args.draw.exists() and not args.draw.is_dir():
        raise NotADirectoryError(f"--draw needs a folder, but {args.draw} is a file")


def run(args: argparse.Namespace) -> None:
    from detops.data import read
    from detops.data.dataset import MOST_DECODED_QUICKLY
    from detops.data.overview import write_overview
    from detops.data.problems import Kind, printable, refuse

    dataset = read(args.data, args.split, strict=False)
    image_problems = dataset.image_problems(quick=not args.decode_all)
    if len(dataset.samples) > MOST_DECODED_QUICKLY and not args.decode_all:
        note = "Only the start and end of most images were checked; --decode-all decodes them."
        print(note, file=sys.stderr)
    problems = tuple(dict.fromkeys([*dataset.problems, *image_problems]))
    dataset = dataclasses.replace(dataset, problems=problems)
    if args.json:
        samples, classes = dataset.samples, dataset.class_counts()
        facts = {
            "images": len(samples),
            "boxes": sum(classes.values()),
            "classes": classes,
            "format": dataset.format,
            "splits": dataset.splits,
            "empty_images": sum(not len(sample.boxes) for sample in samples),
            "crowd_boxes": sum(int(sample.crowd.sum()) for sample in samples),
            "difficult_boxes": sum(int(sample.difficult.sum()) for sample in samples),
            "problems": [dataclasses.asdict(problem) for problem in problems],
        }
        print(json.dumps(facts, default=str))
    else:
        print(dataset.summary(examples=None if args.all else 3))
        print(printable(f"splits: {', '.join(dataset.splits) or 'none'}"))
    if args.draw:
        for file in write_overview(dataset, args.draw):
            print(printable(f"wrote {file}"), file=sys.stderr)
    refuse([problem for problem in problems if problem.kind is Kind.BROKEN_FILE])
