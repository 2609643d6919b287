"""The jobs that are timed, and how closely two libraries must agree on each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import Arrays


@dataclass(frozen=True)
class Task:
    """One op on one workload: a row of a table.

    Attributes:
        op: The function that prepares the task in each contender's module.
        title: Its name in a table.
        workload: Makes the inputs.
        tolerances: For each result, in order, the greatest error allowed, as a fraction of the
            result's greatest magnitude or of 1, whichever is more.
        backward: Whether a call also runs the backward pass.
        unsettled: For a result that rounding decides in places, finds those places from the inputs.
    """

    op: str
    title: str
    workload: Callable[[], Arrays]
    tolerances: Mapping[str, float]
    backward: bool = False
    unsettled: Mapping[str, Callable[[Arrays], np.ndarray]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.op}_grad" if self.backward else self.op

    def inputs(self) -> Arrays:
        """The workload. Contenders run a backward pass exactly when it holds `grad`."""
        data = self.workload()
        return {name: array for name, array in data.items() if self.backward or name != "grad"}

    def reference(self, results: Sequence[np.ndarray], data: Arrays) -> list[np.ndarray]:
        """One contender's results for the others to match, with the unsettled places masked."""
        return [
            np.ma.array(x, mask=self.unsettled[name](data)) if name in self.unsettled else x
            for name, x in zip(self.tolerances, results, strict=True)
        ]


def _with_gradients(task: Task, **tolerances: float) -> tuple[Task, Task]:
    gradients = {f"gradient of {name}": tolerance for name, tolerance in tolerances.items()}
    results = {**task.tolerances, **gradients}
    return task, replace(task, title=f"{task.title} + grad", tolerances=results, backward=True)


def _on_a_cells_centre(data: Arrays) -> np.ndarray:
    """The coordinates so near a cell's centre, where the slope jumps, that rounding picks it."""
    levels = np.array(workloads.attention_levels(data))
    sizes = levels[:, 1::-1].repeat(levels[:, 2], axis=0).reshape(data["locations"].shape[3:])
    cells = data["locations"].astype(np.float64) * sizes - 0.5
    return np.abs(cells - cells.round()) < np.finfo(np.float32).eps * sizes


_EXACT_TARGETS = {"boxes": 0.0, "box weights": 0.0, "labels": 0.0, "label weights": 0.0}

TASKS = {
    task.name: task
    for task in [
        *_with_gradients(
            Task("roi_max_pool", "ROI max pooling", workloads.faster_rcnn, {"output": 0}),
            features=2e-6,
        ),
        *_with_gradients(
            Task(
                "roi_bilinear_pool", "ROI bilinear pooling", workloads.faster_rcnn, {"output": 2e-5}
            ),
            features=2e-5,
        ),
        *_with_gradients(
            Task("deformable_psroi_pool", "Deformable PS-ROI", workloads.rfcn, {"output": 1e-5}),
            features=1e-5,
            offsets=1e-5,
        ),
        Task(
            "multibox_target", "MultiBox target", workloads.ssd300, _EXACT_TARGETS | {"boxes": 2e-6}
        ),
        Task("target_assign", "Target assign", workloads.ssd300_matches, _EXACT_TARGETS),
        Task("dense_crf", "Dense CRF", workloads.segmented_photo, {"probabilities": 1e-4}),
        *_with_gradients(
            Task("roi_align", "ROI align", workloads.faster_rcnn, {"output": 1e-5}), features=1e-5
        ),
        *_with_gradients(
            Task("psroi_pool", "PS-ROI pooling", workloads.rfcn_on_cells, {"output": 2e-6}),
            features=2e-6,
        ),
        Task("nms", "NMS", workloads.rpn, {"indices": 0}),
        *_with_gradients(
            Task("deform_conv2d", "Deformable convolution", workloads.res5, {"output": 1e-5}),
            features=1e-5,
            offsets=1e-5,
            kernel=1e-5,
        ),
        *_with_gradients(
            Task("multilevel_roi_align", "Multilevel ROI align", workloads.fpn, {"output": 1e-5}),
            **dict.fromkeys(workloads.PYRAMID, 1e-5),
        ),
        *_with_gradients(
            Task(
                "deformable_attention",
                "Deformable attention",
                workloads.deformable_detr,
                {"output": 1e-5},
                unsettled={"gradient of locations": _on_a_cells_centre},
            ),
            values=1e-5,
            locations=1e-5,
            weights=1e-5,
        ),
        Task(
            "linear_assignment",
            "Linear assignment",
            workloads.detr_matching,
            {"total costs": 1e-12, "matches of each column": 0},
        ),
        Task("soft_nms", "Soft NMS", workloads.rpn, {"indices": 0, "scores": 1e-5}),
        Task("rotated_box_iou", "Rotated IoU", workloads.dota, {"IoU": 1e-4}),
        Task("rotated_nms", "Rotated NMS", workloads.dota, {"indices": 0}),
        *_with_gradients(
            Task("rotated_roi_align", "Rotated ROI align", workloads.dota_rois, {"output": 1e-4}),
            features=1e-4,
        ),
    ]
}

# Where a comparison needs a word of explanation, on any device.
SHARED_NOTES = {
    "deformable_attention_grad": (
        "the locations' gradient is not compared for the few coordinates on a cell's centre, where"
        " rounding picks the slope"
    ),
    "linear_assignment": "optima can tie, so the total costs are compared, and the columns used",
}
