"""The jobs that are timed, and how closely two libraries must agree on each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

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
    """

    op: str
    title: str
    workload: Callable[[], Arrays]
    tolerances: Mapping[str, float]
    backward: bool = False

    @property
    def name(self) -> str:
        return f"{self.op}_grad" if self.backward else self.op

    def inputs(self) -> Arrays:
        """The workload. Contenders run a backward pass exactly when it holds `grad`."""
        data = self.workload()
        return {name: array for name, array in data.items() if self.backward or name != "grad"}


def _with_gradients(task: Task, **tolerances: float) -> tuple[Task, Task]:
    gradients = {f"gradient of {name}": tolerance for name, tolerance in tolerances.items()}
    results = {**task.tolerances, **gradients}
    return task, replace(task, title=f"{task.title} + grad", tolerances=results, backward=True)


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
    ]
}
