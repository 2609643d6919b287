"""One function for each native op. Importing them registers their gradients."""

from detops.ops.assignment import linear_assignment
from detops.ops.attention import deformable_attention
from detops.ops.crf import CRFKernel, dense_crf
from detops.ops.deform_conv import deform_conv2d
from detops.ops.lattice import permutohedral_filter
from detops.ops.pyramid import multilevel_roi_align
from detops.ops.roi import deformable_psroi_pool, psroi_pool, roi_align, roi_pool
from detops.ops.rotated import rotated_box_iou, rotated_roi_align
from detops.ops.suppression import nms, rotated_nms, soft_nms
from detops.ops.targets import Targets, multibox_target, target_assign

__all__ = [
    "CRFKernel",
    "Targets",
    "deform_conv2d",
    "deformable_attention",
    "deformable_psroi_pool",
    "dense_crf",
    "linear_assignment",
    "multibox_target",
    "multilevel_roi_align",
    "nms",
    "permutohedral_filter",
    "psroi_pool",
    "roi_align",
    "roi_pool",
    "rotated_box_iou",
    "rotated_nms",
    "rotated_roi_align",
    "soft_nms",
    "target_assign",
]
