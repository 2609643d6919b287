"""The tasks, and each one's peer."""

from dataclasses import dataclass, replace

from benchmarks.tasks import SHARED_NOTES, TASKS
from benchmarks.workloads import fpn_with_exact_samples


@dataclass(frozen=True)
class Peer:
    title: str
    module: str  # In `benchmarks.contenders`.


TORCHVISION = Peer("torchvision", "torchvision")
_PLAIN = Peer("plain PyTorch", "plain_torch")
_SCIPY = Peer("SciPy", "scipy_torch")
_IN_TORCHVISION = [
    "roi_max_pool",
    "roi_align",
    "multilevel_roi_align",
    "psroi_pool",
    "nms",
    "deform_conv2d",
]
_NATIVE = dict.fromkeys(_IN_TORCHVISION, TORCHVISION) | {"linear_assignment": _SCIPY}

PEER_OF = {name: _NATIVE.get(task.op, _PLAIN) for name, task in TASKS.items()}

# torchvision's CUDA kernel fuses a product and a sum in each sample's position. On a wide map, that
# alone would part it from ours by more than is allowed.
GPU_TASKS = {
    name: replace(task, workload=fpn_with_exact_samples)
    if task.op == "multilevel_roi_align"
    else task
    for name, task in TASKS.items()
}

# Where a comparison needs a word of explanation.
NOTES = {
    **SHARED_NOTES,
    "linear_assignment": (
        f"{SHARED_NOTES['linear_assignment']}; SciPy's time includes the copy each way"
    ),
    "multilevel_roi_align": "ROIs are moved slightly, so that float32 holds each sample's position",
    "psroi_pool": "ROIs lie on whole cells, where torchvision's bins are the same as R-FCN's",
    "deformable_psroi_pool_grad": (
        "the offsets' gradient is not compared for the few bins with a sample on a pixel's centre,"
        " where grid_sample's rounding picks the slope"
    ),
}
