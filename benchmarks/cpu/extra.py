"""What users also run: variations of the main rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from benchmarks import workloads as w
from benchmarks.cpu.conditions import Conditions, Machine, Pace
from benchmarks.cpu.lineup import MAIN, Entry
from benchmarks.tasks import Task

# There are many rows, and some calls take seconds.
_PACE = Pace(least_calls=1, least_seconds=0.15, outclassed=2, most_seconds=8)

_ROI = ("roi_max_pool", "roi_bilinear_pool", "roi_align")
_PSROI, _CONV, _CRF = ("deformable_psroi_pool",), ("deform_conv2d",), ("dense_crf",)
_MULTIBOX, _ASSIGN, _NMS = ("multibox_target",), ("target_assign",), ("nms",)
_MULTILEVEL, _ROTATED_ALIGN = ("multilevel_roi_align",), ("rotated_roi_align",)
_ATTENTION, _MATCHING, _SOFT_NMS = ("deformable_attention",), ("linear_assignment",), ("soft_nms",)
_ROTATED_IOU, _ROTATED_NMS = ("rotated_box_iou",), ("rotated_nms",)
_MAPS = _ROI + _PSROI + _CONV + _MULTILEVEL + _ROTATED_ALIGN
_ALL = tuple(dict.fromkeys(entry.task.op for entry in MAIN.values()))

# The finest level for an 800x1344 image, which gets the regions under 112 pixels across.
_FPN_GRID = (200, 336)
_FPN: dict[str, Any] = {"grid": _FPN_GRID, "proposals": 1000, "sides": (0.016, 0.11)}

# The most by which storing a result in bfloat16 changes it, as a fraction of it.
_BFLOAT16_ROUNDING = 2**-8
# The CRF's logits are so stored. They stay under 32, so the gap between two moves by up to 1/8,
# and a probability by a quarter of that.
_BFLOAT16_PROBABILITY = 2**-5


@dataclass(frozen=True)
class Variation:
    """One way to differ from the main rows.

    Attributes:
        title: Its name in the table.
        workloads: The ops that it applies to, each group with its inputs; None keeps the usual.
        note: What a reader must know beyond the title.
        mode: Changes to how TensorFlow code is called.
        machine: What the processes start with.
    """

    title: str
    workloads: Mapping[tuple[str, ...], Callable[[], w.Arrays] | None]
    note: str = ""
    mode: Mapping[str, object] = field(default_factory=dict)
    machine: Machine = field(default_factory=Machine)

    def applied_to(self, task: Task) -> Task:
        (workload,) = (workload for ops, workload in self.workloads.items() if task.op in ops)
        task = replace(task, workload=workload or task.workload)
        return _in_bfloat16(task) if self.mode.get("bfloat16") else task

    def entries(self) -> Iterator[Entry]:
        """A row for each main row of its ops. Eager calls have no backward pass and no XLA."""
        ops = {op for group in self.workloads for op in group}
        conditions, eager = Conditions(self.machine, _PACE, self.mode), self.mode.get("eager")
        left_out = {"detops-xla", "tensorflow-xla"} if eager else {"detops-xla"}
        for base in MAIN.values():
            if base.task.op in ops and not (eager and base.task.backward):
                names = [name for name in base.contenders if name not in left_out]
                yield Entry(self.applied_to(base.task), names, conditions, self.title)


def _in_bfloat16(task: Task) -> Task:
    """Allows for the rounding of those results that are in bfloat16 and are not copies."""
    tolerances = dict(task.tolerances)
    if task.op in _MAPS + _ATTENTION:
        tolerances = {name: x and x + _BFLOAT16_ROUNDING for name, x in tolerances.items()}
    elif task.op in _CRF:
        tolerances["probabilities"] += _BFLOAT16_PROBABILITY
    workload = partial(w.in_bfloat16_steps, task.workload)
    return replace(task, workload=workload, tolerances=tolerances)


def _with_channels(count: int) -> Variation:
    return Variation(
        f"{count} channels",
        {
            _ROI: partial(w.faster_rcnn, channels=count),
            _PSROI: partial(w.rfcn, classes=count),
            _CONV: partial(w.res5, channels=count, offset_groups=1),
            _CRF: partial(w.segmented_photo, labels=count),
            _MULTIBOX: partial(w.ssd300, classes=count),
            _MULTILEVEL: partial(w.fpn, channels=count),
            _ROTATED_ALIGN: partial(w.dota_rois, channels=count),
            _ATTENTION: partial(w.deformable_detr, channels=count),
        },
        note="or as many classes, labels or channels a head; the convolution has as many filters",
    )


VARIATIONS = {
    "batch8": Variation(
        "batch 8",
        {
            _ROI: partial(w.faster_rcnn, batch=8, proposals=128),
            _PSROI: partial(w.rfcn, batch=8, proposals=128),
            _CONV: partial(w.res5, batch=8, channels=256),
            _CRF: partial(w.stacked, w.segmented_photo, 8),
            _MULTIBOX: partial(w.ssd300, batch=8),
            _ASSIGN: partial(w.ssd300_matches, batch=8),
            _NMS + _SOFT_NMS: partial(w.stacked, w.rpn, 8),
            _MULTILEVEL: partial(w.fpn, batch=8, image=(512, 512), proposals=128),
            _ROTATED_ALIGN: partial(w.dota_rois, batch=8, proposals=128),
            _ATTENTION: partial(w.deformable_detr, batch=8, side=40),
            _MATCHING: partial(w.detr_matching, batch=8, outputs=1),
            _ROTATED_NMS: partial(w.stacked, w.dota, 8),
        },
        note=(
            "128 ROIs an image, as in training; the convolution has 256 channels; the pyramid's"
            " images are 512 pixels square, and the attention's 320; the matching is of one output"
        ),
    ),
    "decoder": Variation(
        "decoder",
        {
            _ATTENTION: w.d_fine,
            _MATCHING: partial(w.detr_matching, batch=4, queries=900, slots=200),
        },
        note=(
            "attention is D-FINE's: 8 images, 300 queries, and 3, 6 and 3 points on the levels; the"
            " matching is DINO's: 4 images, 900 queries, up to 100 truths"
        ),
    ),
    "channels3": _with_channels(3),
    "channels19": _with_channels(19),
    "fpn": Variation(
        "FPN level",
        {
            _ROI: partial(w.with_exact_samples, partial(w.faster_rcnn, channels=256, **_FPN)),
            _PSROI: partial(w.rfcn, classes=5, **_FPN),
            _CONV: partial(w.res5, grid=_FPN_GRID, channels=256),
        },
        note="a 200 x 336 x 256 map (245 channels for PS-ROI) and 1,000 small ROIs",
    ),
    "anchors": Variation(
        "100,000 anchors",
        {
            _MULTIBOX: partial(w.ssd300, batch=2, max_boxes=100, objects=100, anchors=100_000),
            _ASSIGN: partial(w.ssd300_matches, batch=2, objects=100, anchors=100_000),
            _NMS: partial(w.rpn, proposals=100_000),
        },
        note="two images with 100 boxes each; NMS has one image, and a box for each anchor",
    ),
    "megapixels": Variation(
        "2 labels, 2 megapixels", {_CRF: partial(w.segmented_photo, photo="retina", labels=2)}
    ),
    "bfloat16": Variation(
        "bfloat16",
        {_MAPS + _CRF + _MULTIBOX + _NMS + _ATTENTION: None},
        note=(
            "a peer marked float32 lacks the type or cannot sum in it, and gets the same values in"
            " float32; the check allows for rounding our results to bfloat16"
        ),
        mode={"bfloat16": True},
    ),
    "channels_first": Variation(
        "channels-first",
        {_MAPS: None, _CRF: partial(w.stacked, w.segmented_photo, 1)},
        note="our inputs and results are; each peer keeps its own best layout",
        mode={"data_format": "channels_first"},
    ),
    "tiny": Variation(
        "tiny eager call",
        {
            _ROI: partial(w.faster_rcnn, grid=(8, 8), channels=4, proposals=2),
            _PSROI: partial(w.rfcn, grid=(8, 8), classes=1, proposals=2),
            _CONV: partial(w.res5, grid=(8, 8), channels=4, offset_groups=1),
            _CRF: partial(w.stacked, w.segmented_photo, 1, step=64, labels=2),
            _MULTIBOX: partial(w.ssd300, batch=1, max_boxes=2, objects=2, anchors=100),
            _ASSIGN: partial(w.ssd300_matches, batch=1, objects=2, anchors=100),
            _NMS + _SOFT_NMS: partial(w.stacked, w.rpn, 1, proposals=16),
            _MULTILEVEL: partial(w.fpn, image=(32, 32), channels=4, proposals=2),
            _ROTATED_ALIGN: partial(w.dota_rois, side=8, channels=4, proposals=2),
            _ATTENTION: partial(w.deformable_detr, side=8, heads=1, channels=4),
            _MATCHING: partial(w.detr_matching, batch=1, outputs=1, queries=16, slots=4),
            _ROTATED_IOU: partial(w.dota, objects=2, proposals=16),
            _ROTATED_NMS: partial(w.stacked, w.dota, 1, objects=2, proposals=16),
        },
        note=(
            "8 x 8 maps, 2 ROIs or truths, 100 anchors, 16 boxes; OpenVINO has no eager calls, and"
            " runs a compiled model"
        ),
        mode={"eager": True},
    ),
    "one_thread": Variation(
        "one thread",
        {_ALL: None},
        note="every process is kept to one core",
        machine=Machine(one_thread=True),
    ),
    "default_malloc": Variation(
        "default allocator",
        {_ALL: None},
        note="no process has the settings above",
        machine=Machine(allocator={}),
    ),
}
