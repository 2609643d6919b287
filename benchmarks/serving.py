"""Times portable and native exports on the CPU, in a session as TensorFlow Serving runs them.

A request is one 512 x 512 photograph: a JPEG file for the detectors, and its pixels with 21 logits
each for the CRF. The two forms must agree, and then take turns. A time is the median of all calls,
without a server's parsing or network.

Weights are seeded, not trained. So that this saves no work, there is no score threshold (2,000
candidates enter suppression and 100 detections leave it), and no offset is zero.
"""

import contextlib
import functools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import detops
from benchmarks import workloads
from benchmarks.agreement import check_agreement
from benchmarks.arguments import argument_parser
from benchmarks.report import describe_cpu, format_time, markdown_table, progress

FORMS = ("native", "portable")
CALLS_PER_TURN = 3
CLASS_NAMES = [f"class {number}" for number in range(20)]

# Scores come sorted, so unlike boxes they agree even where rounding swaps two near ties.
TOLERANCES = {"scores": 1e-5, "counts": 0, "logits": 1e-4}

Job = tuple[keras.Model, workloads.Arrays]


def detector(kind: type[detops.models.Detector], **options: Any) -> Job:
    keras.utils.set_random_seed(0)
    model = kind(CLASS_NAMES, image_size=320, weights=None, score_threshold=0, **options)
    # Offsets start at zero, where a sample reads one cell in place of four.
    for weight in model.trainable_weights:
        if not np.any(weight.numpy()):
            weight.assign(keras.random.normal(weight.shape, stddev=0.01))
    photo = tf.io.encode_jpeg(workloads.segmented_photo()["image"])
    return model, {"images": np.array([photo.numpy()], object)}


def crf() -> Job:
    inputs = {name: x[None] for name, x in workloads.segmented_photo().items()}
    logits, image = (
        keras.Input((None, None, inputs[name].shape[-1]), dtype=inputs[name].dtype.name, name=name)
        for name in ("logits", "image")
    )
    return keras.Model([logits, image], {"logits": detops.layers.DenseCRF()(logits, image)}), inputs


JOBS: dict[str, tuple[str, Callable[[], Job]]] = {
    "ssd": ("SSD", functools.partial(detector, detops.models.SSD)),
    "rfcn": (
        "Deformable R-FCN",
        functools.partial(detector, detops.models.RFCN, deformable_convolution=True),
    ),
    "crf": ("Dense CRF", crf),
}


@contextlib.contextmanager
def serve(folder: Path, inputs: workloads.Arrays) -> Iterator[Callable[[], workloads.Arrays]]:
    """Yields a function that sends `inputs` to the SavedModel in `folder`."""
    config = tf.compat.v1.ConfigProto(
        device_count={"GPU": 0},
        intra_op_parallelism_threads=tf.config.threading.get_intra_op_parallelism_threads(),
        inter_op_parallelism_threads=tf.config.threading.get_inter_op_parallelism_threads(),
    )
    with tf.compat.v1.Session(graph=tf.Graph(), config=config) as session:
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        signature = loaded.signature_def["serving_default"]
        outputs = {name: tensor.name for name, tensor in signature.outputs.items()}
        feeds = {signature.inputs[name].name: x for name, x in inputs.items()}
        yield lambda: session.run(outputs, feeds)


def measure(job: Job, rounds: int, clock: Callable[[], float]) -> dict[str, float]:
    """Each form's milliseconds for one request."""
    model, inputs = job
    with tempfile.TemporaryDirectory() as base, contextlib.ExitStack() as stack:
        folders = {form: detops.export(model, base, ops=form) for form in FORMS}
        asks = {form: stack.enter_context(serve(folders[form], inputs)) for form in FORMS}
        want, got = (asks[form]() for form in FORMS)
        compared = {name: tolerance for name, tolerance in TOLERANCES.items() if name in want}
        check_agreement(
            "portable",
            [got[name] for name in compared],
            [want[name] for name in compared],
            compared,
        )
        if "counts" in want and want["counts"].min() < model.max_detections:
            raise RuntimeError(f"The load is too light: {want['counts']} detections.")

        times: dict[str, list[float]] = {form: [] for form in FORMS}
        for form in FORMS * rounds:
            for _ in range(CALLS_PER_TURN):
                start = clock()
                asks[form]()
                times[form].append(1000 * (clock() - start))
    return {form: statistics.median(times[form]) for form in FORMS}


def main() -> int:
    parser = argument_parser("benchmarks.serving", __doc__, JOBS)
    parser.add_argument(
        "--one-core",
        action="store_true",
        help="use one thread and count its CPU time, which other programs disturb less",
    )
    args = parser.parse_args()
    if args.one_core:
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    clock = time.process_time if args.one_core else time.perf_counter
    tf.get_logger().setLevel("ERROR")  # It calls loading into a session deprecated.
    rows = {}
    for title, make in map(JOBS.__getitem__, args.only):
        progress(title)
        rows[title] = measure(make(), args.rounds, clock)
    cells = (
        [title, *map(format_time, ms.values()), f"{ms['portable'] / ms['native']:.1f}x"]
        for title, ms in rows.items()
    )
    setup = describe_cpu() | {"tensorflow": tf.__version__, "isa": detops.build_info()["isa"]}
    if args.one_core:
        setup["cores"] = "1, by CPU time"
    print(markdown_table(["Model", "Native, ms", "Portable, ms", "Ratio"], cells), end="\n\n")
    print(*(f"- {key}: {value}" for key, value in setup.items()), sep="\n")
    if args.json:
        args.json.write_text(json.dumps(setup | {"rows": rows}, indent=2) + "\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
