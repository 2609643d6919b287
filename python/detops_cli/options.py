"""The parsers of options' values."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"needs an integer from {least}, but it is {text!r}")
        return int(text)

    return parse


def rate(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"needs a positive number, but it is {text!r}")


def size(text: str, most: int = 4096) -> tuple[int, int]:
    """Returns (height, width)."""
    found = re.fullmatch(r"(\d+)(?:x(\d+))?", text)
    if not found or not all(32 <= int(side) <= most for side in found.groups(found[1])):
        raise argparse.ArgumentTypeError(
            f"needs a side or WIDTHxHEIGHT, from 32 to {most}, but it is {text!r}"
        )
    return int(found[2] or found[1]), int(found[1])


def add_tile_size(add: Callable[..., object], default: str) -> None:
    def parse(text: str) -> tuple[int, int] | Literal[False]:
        return text != "none" and size(text, most=16384)

    add("--tile-size", metavar="WxH", type=parse, help=f"or none (default: {default})")


def add_model(add: Callable[..., object]) -> None:
    add("model", metavar="MODEL", type=Path, help="a model.keras, a run's folder, or an export")
    runtimes = ("litert", "onnxruntime", "openvino")
    add("--runtime", choices=runtimes, help="for an exported file (default: one of the first two)")
