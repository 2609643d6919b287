"""Write a model as a SavedModel for TensorFlow Serving.

Each export takes the next version number under DIR, and prints its folder.
"""

import argparse
import json
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", type=Path, help="a .keras file, or a run's folder"
    )
    parser.add_argument("folder", metavar="DIR", help="the folder of the model's versions")
    parser.add_argument(
        "--ops",
        choices=("portable", "native"),
        default="portable",
        help="portable (the default) runs on a stock server; native is faster and needs our ops",
    )
    parser.add_argument(
        "--mix-ops", action="store_true", help="add a native version though DIR has portable ones"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    from detops import serving
    from detops.models.files import find_model, load_model

    model = load_model(find_model(args.model))
    version = serving.export(model, args.folder, ops=args.ops, mix_ops=args.mix_ops)
    if (learned := getattr(model, "training_images", None)) and learned.tiled:
        note = "this model learned from tiles of {1}x{0}, so send the server such tiles"
        print(note.format(*learned.view_size), file=sys.stderr)
    library = str(serving.OP_LIBRARY) if args.ops == "native" else None
    facts = {"path": str(version), "ops": args.ops, "op_library": library}
    print(json.dumps(facts) if args.json else version)
