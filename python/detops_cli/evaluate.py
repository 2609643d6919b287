"""Score a detector on a labelled dataset, by COCO's mean average precision."""

import argparse
import json
import sys
from pathlib import Path

from detops_cli.score_table import score_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="a model.keras, or the run's folder")
    add("data", metavar="DATA", help="the dataset's folder, or an annotation file")
    add("--split", metavar="NAME", help="default: test, or else val, or else everything")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from detops import data, training
    from detops.data.problems import printable
    from detops.training.splitting import evaluation_split

    model = training.load_detector(args.model)
    split = args.split or evaluation_split(args.data)
    dataset = data.read(args.data, split, class_names=model.class_names)
    dataset.require_pictures()
    if not any(dataset.class_counts().values()):
        raise ValueError(printable(f"{args.data} has no boxes to score in {split or 'any image'}"))
    print(f"{printable(split or 'all')}: {dataset.summary()}", file=sys.stderr)
    scores = {**training.evaluate(model, dataset), "split": split}
    if args.json:
        print(json.dumps(scores))
        return
    rows = [(printable(name), row) for name, row in scores["classes"].items() if row["boxes"]]
    rows.append(("mean", {**scores, "boxes": sum(row["boxes"] for _, row in rows)}))
    print(score_table("class", rows))
