"""Shows where the time of a trained detector's inference and training step goes.

TensorFlow's profiler times each op. Ops run one at a time, each on all the cores, so that their
times add up. Convolutions are one part and each native op of ours is another, gradients apart; any
other op counts, with its gradient, for the outermost layer or function that made it. Images are
decoded beforehand.
"""

import argparse
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

from benchmarks.report import describe_cpu, format_time, markdown_table
from detops import training
from detops.data import batches, read

STEPS, WARM_UP_STEPS = 8, 2
CONVOLUTIONS = "convolutions"
LEAST_SHARE = 0.001  # Smaller parts show only in the total, unless they are native ops.


class Op(NamedTuple):
    name: str
    type: str
    milliseconds: float  # In a step.


def profile(step: Callable[[Any], Any], dataset: tf.data.Dataset) -> list[Op]:
    """The ops that `step` runs, as one graph, on the first few elements."""
    graph = tf.function(step, input_signature=[dataset.element_spec], autograph=False)
    inputs = list(dataset.take(STEPS))
    for batch in inputs[:WARM_UP_STEPS]:
        graph(batch)
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            for batch in inputs:
                graph(batch)
        (trace,) = Path(folder).rglob("*.xplane.pb")
        return list(_ops_in(XSpace.FromString(trace.read_bytes()), len(inputs)))


def _ops_in(trace: XSpace, steps: int) -> Iterator[Op]:
    for plane in trace.planes:
        for event in (event for line in plane.lines for event in line.events):
            label = plane.event_metadata[event.metadata_id].name
            if op := re.fullmatch(r"([^\s:]+):(\w+)", label):
                yield Op(op[1], op[2], event.duration_ps / 1e9 / steps)


def part_of(op: Op) -> str:
    if "Conv2D" in op.type:
        return CONVOLUTIONS
    if op.type.startswith("Detops"):
        return op.type
    *scopes, _ = op.name.removeprefix("gradient_tape/").split("/")
    return re.sub(r"(_\d+)+$", "", scopes[0]) if scopes else "no scope"


def profile_table(title: str, ops: Iterable[Op]) -> str:
    parts: dict[str, Counter[str]] = defaultdict(Counter)
    for op in ops:
        parts[part_of(op)].update({op.type: op.milliseconds})
    total = sum(types.total() for types in parts.values())
    lines = []
    for part, types in sorted(parts.items(), key=lambda item: -item[1].total()):
        share = types.total() / total
        if share < LEAST_SHARE and not part.startswith("Detops"):
            continue
        chief = ", ".join(f"{name} {time / total:.1%}" for name, time in types.most_common(3))
        lines.append([part, format_time(types.total()), f"{share:.1%}", chief])
    lines.append(["all", format_time(total), "100%", ""])
    return markdown_table([title, "ms", "Share", "Chiefly"], lines)


def profile_run(run: Path, data: Path, split: str) -> Iterator[str]:
    """Inference on single images, then steps of the default recipe. The run is left as it is."""
    model, recipe = training.load_detector(run), training.Recipe()
    dataset = read(data, split, class_names=model.class_names)
    images = batches(dataset, model.image_size, 1).map(
        lambda batch: tf.ensure_shape(batch["images"], [1, None, None, None])
    )
    yield profile_table(f"{run.name}: inference", profile(model.detect, images))

    model.compile(recipe.optimizer(10**4), jit_compile=False)
    model.optimizer.build(model.trainable_weights)
    steps = batches(dataset, model.image_size, recipe.batch_size, augment=True, seed=0)
    yield profile_table(f"{run.name}: training step", profile(model.train_step, steps))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.detector_profile", description=__doc__
    )
    add = parser.add_argument
    add("data", metavar="DATA", type=Path, help="the dataset's folder, such as BCCD's")
    add("runs", metavar="RUN", type=Path, nargs="+", help="a folder that `detops train` wrote")
    add("--split", metavar="NAME", default="trainval", help="default: %(default)s")
    args = parser.parse_args()

    tf.config.threading.set_inter_op_parallelism_threads(1)
    try:
        for run in args.runs:
            for table in profile_run(run, args.data, args.split):
                print(table, end="\n\n", flush=True)
    except (ValueError, OSError) as mistake:
        parser.exit(2, f"{mistake}\n")
    print(*(f"- {key}: {value}" for key, value in describe_cpu().items()), sep="\n")


if __name__ == "__main__":
    main()
