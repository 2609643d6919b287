"""Exports a trained detector to each target, and measures its mAP and its latency there.

A latency is the median wall time for one image at the model's own size, with the targets taking
turns. It is that of the runtime's call: raw heads are not decoded, and no file is read. The mAP is
that of `detops evaluate`, and int8 is calibrated as `detops export --int8` does.
"""

import argparse
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import detops
from benchmarks.report import BLANK, describe_cpu, format_time, markdown_table, progress
from detops import data, training
from detops.edge import runtimes
from detops_cli.quantisation import calibration_images

HEADER = ["Target", "mAP", "ms", "Raw heads, ms", "int8 mAP", "int8 ms"]
RUNTIMES = {
    "litert": {"LiteRT": "litert"},
    "onnx": {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"},
}
ROUNDS, CALLS_PER_TURN = 8, 8

Cell = tuple[str, str]
"""A target and a column."""


def measure(model: Any, path: Path, folder: Path) -> dict[Cell, str]:
    dataset = data.read(path, "test", class_names=model.class_names)
    typical = list(calibration_images(model, data.read(path, "trainval")))
    image = np.asarray(typical[0])[None]
    cells: dict[Cell, str] = {}
    calls: dict[Cell, Callable[[], object]] = {}

    def score(cell: Cell, scored: Any) -> None:
        progress(" ".join(cell))
        figures = training.evaluate(scored, dataset)
        cells[cell] = f"{figures['map50']:.3f} / {figures['map']:.3f}"

    score(("Keras", "mAP"), model)
    calls["Keras", "ms"] = partial(tf.function(model.detect), image)
    calls["Keras", "Raw heads, ms"] = partial(tf.function(model.raw_heads), image)
    saved = training.ExportedDetector(detops.export(model, folder))
    score(("SavedModel", "mAP"), saved)
    calls["SavedModel", "ms"] = partial(saved.detect, image)

    kinds: list[tuple[dict[str, Any], str | None, str]] = [
        ({}, "mAP", "ms"),
        ({"raw_heads": True}, None, "Raw heads, ms"),
        ({"int8": typical}, "int8 mAP", "int8 ms"),
    ]
    for (format, targets), (options, accuracy, latency) in product(RUNTIMES.items(), kinds):
        file = detops.export(model, folder / format, format=format, **options)
        for target, runtime in targets.items():
            if accuracy:
                score((target, accuracy), training.ExportedDetector(file, runtime))
            session = runtimes.load(file.read_bytes(), file.suffix, runtime)
            calls[target, latency] = partial(session.run, {"images": image})
    return cells | _latencies(calls)


def _latencies(calls: dict[Cell, Callable[[], object]]) -> dict[Cell, str]:
    times: dict[Cell, list[float]] = {cell: [] for cell in calls}
    for cell, call in [*calls.items()] * ROUNDS:
        time.sleep(0.2)  # The last runtime's threads spin for a while.
        call()
        times[cell] += timeit.repeat(call, number=1, repeat=CALLS_PER_TURN)
    return {cell: format_time(1000 * statistics.median(x)) for cell, x in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.targets", description=__doc__)
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run's folder")
    parser.add_argument("data", metavar="DATA", type=Path, help="with splits trainval and test")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cells = measure(training.load_detector(args.model), args.data, Path(folder))
    targets = dict.fromkeys(target for target, _ in cells)
    rows = ([x, *(cells.get((x, column), BLANK) for column in HEADER[1:])] for x in targets)
    print(markdown_table(HEADER, rows), end="\n\n")
    print(*(f"- {key}: {value}" for key, value in describe_cpu().items()), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
