"""Show the versions, the instruction set and CUDA."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> None:
    import keras
    import tensorflow as tf

    import detops
    from detops._library import gpu_problem

    facts = {
        "detops": detops.__version__,
        "keras": keras.__version__,
        **detops.build_info(),
        "gpus": len(tf.config.list_physical_devices("GPU")),
        "gpu_problem": gpu_problem(),
    }
    if args.json:
        print(json.dumps(facts))
        return
    for name, value in facts.items():
        print(f"{name:<12}{'none' if value is None else value}")
