"""Each task's peer."""

from dataclasses import dataclass

from benchmarks.tasks import TASKS


@dataclass(frozen=True)
class Peer:
    title: str
    module: str  # In `benchmarks.contenders`.


_TORCHVISION = Peer("torchvision", "torchvision")
_PLAIN = Peer("plain PyTorch", "plain_torch")
_IN_TORCHVISION = {"roi_max_pool", "roi_align", "psroi_pool", "nms", "deform_conv2d"}

PEER_OF = {
    name: _TORCHVISION if task.op in _IN_TORCHVISION else _PLAIN for name, task in TASKS.items()
}

# Where a comparison needs a word of explanation.
NOTES = {
    "psroi_pool": "ROIs lie on whole cells, where torchvision's bins are the same as R-FCN's",
    "deformable_psroi_pool_grad": (
        "the offsets' gradient is not compared for the few bins with a sample on a pixel's centre,"
        " where grid_sample's rounding picks the slope"
    ),
}
