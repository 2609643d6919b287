"""Shows how the kernels' time and memory grow when the benchmark's work grows tenfold.

Each figure comes from a new process, through the binding. Memory is the growth of the peak resident
size over the inputs', and so includes the outputs.
"""

import argparse
import math
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks import workloads as w
from benchmarks.report import format_time, markdown_table
from benchmarks.resident import peak_mebibytes, reset_peak
from detops_kernels import run

Job = Callable[[], Any]


def _call(op: str, tensors: dict[str, Any], **attrs: Any) -> Job:
    return partial(run, op, **tensors, **attrs)


def _repeated(array: np.ndarray, scale: int) -> np.ndarray:
    return np.concatenate([array] * scale)


def _pooling(op: str, data: w.Arrays, scale: int, **attrs: Any) -> Job:
    per_roi = {
        x: _repeated(data[x], scale)[None] for x in data.keys() & {"rois", "offsets", "grad"}
    }
    grad = per_roi.pop("grad")
    if op == "RoiSample":
        per_roi.setdefault("offsets", np.zeros((0,) * 5, np.float32))
    attrs |= {"rows": w.BINS, "cols": w.BINS, "spatial_scale": 1 / w.STRIDE}
    arguments = {"features": data["features"], **per_roi, **attrs}
    return lambda: (run(op, **arguments), run(f"{op}Grad", grad=grad, **arguments))


def max_pool(scale: int) -> Job:
    return _pooling("RoiMaxPool", w.faster_rcnn(), scale)


def align(scale: int) -> Job:
    return _pooling("RoiSample", w.faster_rcnn(), scale, method="align", sampling_ratio=2)


def deformable_pool(scale: int) -> Job:
    groups = {"group_rows": w.BINS, "group_cols": w.BINS}
    settings = {"sampling_ratio": w.PSROI_SAMPLES, "offset_scale": w.PSROI_OFFSET_SCALE}
    return _pooling("RoiSample", w.rfcn(), scale, method="deformable", **groups, **settings)


def deformable_sampling(scale: int) -> Job:
    data = {name: _repeated(w.res5()[name], scale) for name in ("features", "offsets")}
    data["pixels"] = np.arange(math.prod(data["offsets"].shape[:3]))
    data["mask"] = np.zeros((0,) * 4, np.float32)
    window = {"kernel_rows": 3, "kernel_cols": 3, "padding_y": 1, "padding_x": 1}
    return _call("DeformSample", data, **window)


def matching(scale: int) -> Job:
    data = w.ssd300()
    data["anchors"] = _repeated(data["anchors"], scale)[None]
    data["logits"] = np.concatenate([data["logits"]] * scale, axis=1)
    return _call("MultiBoxTarget", data, negative_mining_ratio=3.0)


def assignment(scale: int) -> Job:
    return _call("TargetAssign", w.ssd300_matches(anchors=8732 * scale))


def suppression(scale: int) -> Job:
    data = {name: array[None] for name, array in w.rpn(proposals=12000 * scale).items()}
    data["labels"] = np.zeros((0, 0), np.int32)
    return _call("Nms", data, max_outputs=w.NMS_KEEP, iou_threshold=w.NMS_IOU)


def lattice(spread: float, scale: int) -> Job:
    rng, points = np.random.default_rng(0), 512 * 512 * scale
    positions = spread * rng.random((1, points, 5), np.float32)
    values = rng.random((1, points, 21), np.float32)

    def build_and_filter() -> Any:
        weights, *tables = run("LatticeBuild", positions=positions)
        named = dict(zip(("vertices", "neighbours", "counts"), tables, strict=True))
        return run(
            "LatticeFilter", values=values, splat_weights=weights, slice_weights=weights, **named
        )

    return build_and_filter


JOBS: dict[str, Callable[[int], Job]] = {
    "ROI max pooling + grad (ROIs)": max_pool,
    "ROI align + grad (ROIs)": align,
    "Deformable PS-ROI + grad (ROIs)": deformable_pool,
    "Deformable sampling (images)": deformable_sampling,
    "MultiBox target (anchors)": matching,
    "Target assign (anchors)": assignment,
    "NMS (boxes)": suppression,
    "Lattice, all points equal (points)": partial(lattice, 0),
    "Lattice, every point alone (points)": partial(lattice, 1e4),
}


def measure(title: str, scale: int) -> tuple[float, float]:
    """The best time of three calls in milliseconds, and their memory in MiB."""
    job = JOBS[title](scale)
    before, times = reset_peak(), []
    for _ in range(3):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return 1000 * min(times), peak_mebibytes() - before


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__).parse_args()
    lines = []
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for title in JOBS:
            times, sizes = zip(*pool.map(measure, [title] * 2, [1, 10]), strict=True)
            lines.append([title, *map(format_time, times), *(f"{size:,.0f}" for size in sizes)])
    print(markdown_table(["Kernel (what grows)", "ms", "ms, 10x", "MiB", "MiB, 10x"], lines))


if __name__ == "__main__":
    main()
