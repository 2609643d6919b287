"""Pull a coarse mask onto an image's edges with a dense CRF.

MASK is a palette or grey PNG with a label in each pixel, a grey PNG of one object's
probability, or a .npy file of probabilities: (height, width, labels), or (height, width) for one
object. There, a probability of 0 rules its label out.
"""

import argparse
import json
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("image", metavar="IMAGE", type=Path, help="the image")
    add("mask", metavar="MASK", type=Path, help="a PNG of labels, or a .npy of probabilities")
    add(
        "--out",
        metavar="FILE",
        type=Path,
        required=True,
        help="a .png for labels, in the mask's palette, or a .npy for probabilities",
    )
    add("--draw", metavar="FILE", type=Path, help="draw before and after, as a .png or a .jpg")
    add("--unknown", metavar="LABEL", type=int, help="the label of pixels to fill in, often 255")
    add(
        "--confidence",
        metavar="P",
        type=float,
        help="how likely a pixel's label is right, against any one other (default: 0.8)",
    )
    add("--values", choices=("labels", "probabilities"), help="what a grey mask holds")
    add("--labels-axis", choices=("first", "last"), help="where an array has its labels")
    add("--mask-frame", choices=("shown", "stored"), help="if the image has an EXIF rotation")
    add("--resize", action="store_true", help="stretch a mask of another size over the image")
    add(
        "--kernel",
        metavar="WEIGHT,SPATIAL_STD[,COLOR_STD]",
        type=_kernel,
        action="append",
        help="replaces the default kernels; may be repeated. With a minus sign: --kernel=-4,30",
    )
    add("--iterations", metavar="N", type=int, default=5, help="default: %(default)s")
    add("--json", action="store_true", help="print JSON")


def _kernel(text: str) -> dict[str, float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) not in (2, 3):
        raise argparse.ArgumentTypeError(f"needs two or three numbers, but it is {text!r}")
    return dict(zip(("weight", "spatial_std", "color_std"), numbers, strict=False))


def check(args: argparse.Namespace) -> None:
    if args.confidence is not None and not 0.5 < args.confidence < 1:
        raise ValueError(f"--confidence must be above 0.5 and below 1, but it is {args.confidence}")
    taken = {args.image.resolve(): "IMAGE", args.mask.resolve(): "MASK"}
    for option, path, suffixes in (
        ("--out", args.out, (".png", ".npy")),
        ("--draw", args.draw, (".png", ".jpg", ".jpeg")),
    ):
        if path is None:
            continue
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"{option} must end in {' or '.join(suffixes)}, but it is {path}")
        if (other := taken.setdefault(path.resolve(), option)) != option:
            raise ValueError(f"{option} would overwrite {other}: {path}")


def run(args: argparse.Namespace) -> None:
    import detops
    from detops.data.images import load_picture, read_header
    from detops_cli import mask_drawing, mask_files, refinement

    kernels = args.kernel and [detops.CRFKernel(**fields) for fields in args.kernel]
    image = load_picture(args.image)
    mask = mask_files.read(args, read_header(args.image))
    if mask.confidence is None and mask.palette is None and args.values is None:
        print("the mask's shades of grey are read as one object's probability", file=sys.stderr)
    refined, kept = refinement.refine(mask, image, kernels, args.iterations)
    if kept:
        print(f"labels {kept} would all but vanish, so their pixels stay", file=sys.stderr)
    mask_files.write(args.out, refined)
    if args.draw:
        mask_drawing.draw(args.draw, image, mask, refined)

    before, after = mask.labels(), refined.labels()
    facts = {
        "out": str(args.out),
        "labels": mask.names.tolist(),
        "pixels": after.size,
        "changed": int(((before != after) & (before >= 0)).sum()),
        "filled": int(((before < 0) & (after >= 0)).sum()),
    }
    summary = (
        "Wrote {out}: of {pixels:,} pixels, {changed:,} changed and {filled:,} were filled in."
    )
    print(json.dumps(facts) if args.json else summary.format(**facts))
