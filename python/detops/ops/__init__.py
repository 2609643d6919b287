"""One function for each native op. Importing them registers their gradients."""

from detops.ops.crf import CRFKernel, dense_crf
from detops.ops.deform_conv import deform_conv2d
from detops.ops.lattice import permutohedral_filter
from detops.ops.roi import deformable_psroi_pool, psroi_pool, roi_align, roi_pool
from detops.ops.suppression import nms
from detops.ops.targets import Targets, multibox_target, target_assign

__all__ = [
    "CRFKernel",
    "Targets",
    "deform_conv2d",
    "deformable_psroi_pool",
    "dense_crf",
    "multibox_target",
    "nms",
    "permutohedral_filter",
    "psroi_pool",
    "roi_align",
    "roi_pool",
    "target_assign",
]
