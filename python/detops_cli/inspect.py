"""Count a dataset's images and boxes, and list its problems.

The format (Pascal VOC, COCO or YOLO) is recognised by itself, and every image is decoded.
The exit status is 2 if an annotation file is broken.
"""

import argparse
import dataclasses
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="the dataset's folder, or an annotation file")
    parser.add_argument("--split", metavar="NAME", help="only this split (default: everything)")
    parser.add_argument("--all", action="store_true", help="list every problem, not a few a kind")
    parser.add_argument("--json", action="store_true", help="print JSON, with every problem")


def run(args: argparse.Namespace) -> None:
    from detops.data import read
    from detops.data.problems import Kind, printable, refuse

    dataset = read(args.data, args.split, strict=False)
    problems = tuple(dict.fromkeys([*dataset.problems, *dataset.image_problems()]))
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
    refuse([problem for problem in problems if problem.kind is Kind.BROKEN_FILE])
