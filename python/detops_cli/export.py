"""Write a model for TensorFlow Serving, LiteRT, ONNX Runtime or OpenVINO.

A SavedModel takes the next version number under DIR. The other formats are DIR/model.tflite and
DIR/model.onnx. It prints what it wrote, which `detect` and `evaluate` take as their model.
"""

import argparse
import json
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="a .keras file, or a run's folder")
    add("folder", metavar="DIR", help="the folder for the file, or of a SavedModel's versions")
    add(
        "--format",
        choices=("saved_model", "litert", "onnx"),
        default="saved_model",
        help="default: saved_model. OpenVINO reads onnx",
    )
    add("--json", action="store_true", help="print JSON")

    add = parser.add_argument_group("saved_model").add_argument
    add(
        "--ops",
        choices=("portable", "native"),
        default="portable",
        help="portable (the default) runs on a stock server; native is faster and needs our ops",
    )
    add("--mix-ops", action="store_true", help="add a native version though DIR has portable ones")

    add = parser.add_argument_group("litert and onnx, of a detector").add_argument
    add("--raw-heads", action="store_true", help="give anchors, deltas and logits, without NMS")
    add("--int8", metavar="DATA", help="quantise the network on this dataset, and print its mAP")


def check(args: argparse.Namespace) -> None:
    if args.format == "saved_model":
        unused = {"--raw-heads": args.raw_heads, "--int8": args.int8 is not None}
    else:
        unused = {"--ops native": args.ops == "native", "--mix-ops": args.mix_ops}
    for option in (option for option, is_given in unused.items() if is_given):
        raise ValueError(f"{option} has no effect with --format {args.format}")


def run(args: argparse.Namespace) -> None:
    from detops import serving
    from detops.models.files import find_model, load_model

    model = load_model(find_model(args.model))
    options = {name: vars(args)[name] for name in ("format", "ops", "mix_ops", "raw_heads")}
    scores: dict[str, dict[str, float]] = {}
    if args.int8 is None:
        path = serving.export(model, args.folder, **options)
    else:
        from detops_cli.quantisation import export_int8

        path, scores = export_int8(model, args.folder, args.int8, options)

    if (learned := getattr(model, "training_images", None)) and learned.tiled:
        note = "this model learned from tiles of {1}x{0}, so give it such tiles, as `detect` does"
        print(note.format(*learned.view_size), file=sys.stderr)
    if args.json:
        library = str(serving.OP_LIBRARY) if args.ops == "native" else None
        print(json.dumps({"path": str(path), "ops": args.ops, "op_library": library, **scores}))
        return
    for name, score in scores.items():
        print(f"{name:8} mAP@0.5 {score['map50']:.3f}  mAP {score['map']:.3f}")
    print(path)
