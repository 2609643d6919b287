"""Score a detector on a labelled dataset, by COCO's mean average precision."""

import argparse
import json
import sys

from detops_cli.options import add_model, add_tile_size
from detops_cli.score_table import score_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("data", metavar="DATA", help="the dataset's folder, or an annotation file")
    add("--split", metavar="NAME", help="default: test, or else val, or else everything")
    add("--include-trained", action="store_true", help="also score images that it learned from")
    add_tile_size(add, "as the model learned")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from detops import training
    from detops.data.problems import printable
    from detops.data.reading import Reader
    from detops.training.evaluation import unseen_by
    from detops.training.splitting import evaluation_split
    from detops_cli import detectors

    model = detectors.load(args.model, args.runtime)
    reader = Reader(args.data)
    split = args.split or evaluation_split(reader)
    dataset = reader.read(split, model.class_names)
    dataset.require_pictures(quick=True)
    unseen = dataset if args.include_trained else unseen_by(model, dataset)
    if not (args.split or unseen.samples):
        raise ValueError(
            f"the model learned from all {len(dataset.samples)} images, so their score would "
            "flatter it. Give it others, or pass --include-trained"
        )
    scored = unseen if unseen.samples else dataset
    if not any((~(sample.crowd | sample.difficult)).any() for sample in scored.samples):
        count = sum(scored.class_counts().values())
        cause = f": all {count} are crowd or difficult boxes, which need not be found" * bool(count)
        where = split or "any image"
        if len(scored.samples) < len(dataset.samples):
            where = "the images that the model did not learn from"
        raise ValueError(printable(f"{args.data} has no boxes to score in {where}{cause}"))
    print(f"{printable(split or 'all')}: {dataset.summary()}", file=sys.stderr)
    predictor = training.Predictor(model, tile_size=args.tile_size)
    scores = training.evaluate(predictor, dataset, include_trained=args.include_trained)
    scores["split"] = split
    if left_out := scores["left_out"]:
        note = f"scoring {scores['images']} images, and not the {left_out} that it learned from"
        print(note, file=sys.stderr)
    if trained_on := scores["trained_on"]:
        print(f"it learned from {trained_on} of these images, which flatters it", file=sys.stderr)
    if not model.training_images and split is None:
        print("this model does not know its training images, so all are scored", file=sys.stderr)
    if args.json:
        print(json.dumps(scores))
        return
    rows = [(printable(name), row) for name, row in scores["classes"].items() if row["boxes"]]
    rows.append(("mean", {**scores, "boxes": sum(row["boxes"] for _, row in rows)}))
    print(score_table("class", rows))
