"""Accuracy, training time and latency of the detectors, with their default settings.

Each is trained by `detops train` in a process of its own. A finished run in the output folder is
scored and timed again, not trained again.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.arguments import add_selection
from benchmarks.report import BLANK, describe_cpu, format_time, markdown_table, progress

MODELS = {
    "ssd": ("SSD", ["--model", "ssd"]),
    "rfcn": ("deformable R-FCN", ["--model", "rfcn"]),
    "rfcn-plain": ("R-FCN", ["--model", "rfcn", "--plain-pooling"]),
}
COST_FILE = "cost.json"
WARM_UP_CALLS = 5
HEADER = ("Model", "mAP@0.5", "mAP@[.5:.95]", "Training, min", "CPU time, min", "Latency, ms")


def train(data: Path, split: str, options: list[str], out: Path) -> None:
    """Trains to the end, and notes what that cost unless part of it was done earlier."""
    resumed = (out / "checkpoint.npz").exists()
    command = [sys.executable, "-m", "detops_cli", "train", *options, "--split", split]
    wall, cpu = time.monotonic(), _cpu_seconds_of_children()
    subprocess.run([*command, "--out", out.absolute(), "--", data], stdout=sys.stderr, check=True)
    cost = {"wall": time.monotonic() - wall, "cpu": _cpu_seconds_of_children() - cpu}
    (out / COST_FILE).write_text(json.dumps({} if resumed else cost))


def measure(data: Path, split: str, out: Path) -> dict[str, Any]:
    """Scores a run's model, and takes the median time of one call on each image by itself."""
    import tensorflow as tf

    from detops import training
    from detops.data import batches, read

    model = training.load_detector(out)
    dataset = read(data, split, class_names=model.class_names)
    images = [batch["images"] for batch in batches(dataset, model.image_size, 1).take(100)]
    detect = tf.function(model.detect, autograph=False)
    times = []
    for image in images[:1] * WARM_UP_CALLS + images:
        started = time.perf_counter()
        detect(image)["counts"].numpy()
        times.append(1000 * (time.perf_counter() - started))
    cost = out / COST_FILE
    return {
        **training.evaluate(model, dataset),
        "image_size": model.image_size,
        "latency_ms": statistics.median(times[WARM_UP_CALLS:]),
        "training_seconds": json.loads(cost.read_text()) if cost.exists() else {},
    }


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _cells(title: str, runs: list[dict[str, Any]]) -> list[str]:
    """The mean of the seeds, and for the scores their range."""
    cells = [title]
    for name in ("map50", "map"):
        scores = [run[name] for run in runs if run[name] is not None]
        spread = f" ({min(scores):.3f} to {max(scores):.3f})" if len(scores) > 1 else ""
        cells.append(f"{statistics.mean(scores):.3f}{spread}" if scores else BLANK)
    for clock in ("wall", "cpu"):
        seconds = [run["training_seconds"][clock] for run in runs if run["training_seconds"]]
        cells.append(f"{statistics.mean(seconds) / 60:.1f}" if seconds else BLANK)
    return [*cells, format_time(statistics.mean(run["latency_ms"] for run in runs))]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.detectors", description=__doc__)
    add = parser.add_argument
    add("data", metavar="DATA", type=Path, help="the dataset's folder, such as BCCD's")
    add("--out", metavar="DIR", type=Path, required=True, help="gets a folder for each run")
    add("--train-split", metavar="NAME", default="trainval", help="default: %(default)s")
    add("--test-split", metavar="NAME", default="test", help="default: %(default)s")
    add("--seeds", metavar="N", type=int, default=3, help="runs of each (default: %(default)s)")
    add("--json", metavar="FILE", type=Path, help="also write the results here")
    add_selection(parser, "--only", "MODEL", MODELS)
    args = parser.parse_args()

    if args.seeds < 1:
        parser.error(f"--seeds must be at least 1, but it is {args.seeds}")

    runs = {(x, seed): args.out / f"{x}-{seed}" for x in args.only for seed in range(args.seeds)}
    results: dict[str, list[dict[str, Any]]] = {}
    try:
        for (name, seed), out in runs.items():
            if not (out / "model.keras").exists():
                train(args.data, args.train_split, [*MODELS[name][1], "--seed", str(seed)], out)
        for (name, seed), out in runs.items():
            title = MODELS[name][0]
            progress(f"scoring {title}, seed {seed}")
            results.setdefault(title, []).append(measure(args.data, args.test_split, out))
    except subprocess.CalledProcessError as failure:  # The command has given its reason.
        return failure.returncode
    except (ValueError, OSError) as mistake:
        parser.exit(2, f"{mistake}\n")

    setup = describe_cpu()
    print(markdown_table(HEADER, (_cells(*entry) for entry in results.items())), end="\n\n")
    print(*(f"- {key}: {value}" for key, value in setup.items()), sep="\n")
    if args.json:
        args.json.write_text(json.dumps({**setup, "models": results}, indent=2) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
