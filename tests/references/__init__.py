"""Slow, plain NumPy versions of the ops, with the public signatures (channels last).

They take valid input only, ROIs as `[R, 5]` rows and truths padded to a dense array. Coordinates
are computed in float32, so that they take the branches the kernels must take, and sums in float64.

`<op>_grad(upstream, ...)` takes the op's arguments and returns its gradients by argument name.
"""

from tests.references.assignment import linear_assignment
from tests.references.attention import deformable_attention, deformable_attention_grad
from tests.references.deform_conv import deform_conv2d, deform_conv2d_grad
from tests.references.lattice import (
    CRFKernel,
    dense_crf,
    permutohedral_filter,
    permutohedral_filter_grad,
    softmax,
)
from tests.references.matching import (
    Targets,
    box_iou,
    multibox_target,
    nms,
    soft_nms,
    target_assign,
)
from tests.references.pooling import (
    deformable_psroi_pool,
    deformable_psroi_pool_grad,
    psroi_pool,
    psroi_pool_grad,
    roi_align,
    roi_align_grad,
    roi_pool,
    roi_pool_grad,
)
from tests.references.pyramid import multilevel_roi_align, multilevel_roi_align_grad
from tests.references.rotated import (
    rotated_box_iou,
    rotated_nms,
    rotated_roi_align,
    rotated_roi_align_grad,
)

__all__ = [
    "CRFKernel",
    "Targets",
    "box_iou",
    "deform_conv2d",
    "deform_conv2d_grad",
    "deformable_attention",
    "deformable_attention_grad",
    "deformable_psroi_pool",
    "deformable_psroi_pool_grad",
    "dense_crf",
    "linear_assignment",
    "multibox_target",
    "multilevel_roi_align",
    "multilevel_roi_align_grad",
    "nms",
    "permutohedral_filter",
    "permutohedral_filter_grad",
    "psroi_pool",
    "psroi_pool_grad",
    "roi_align",
    "roi_align_grad",
    "roi_pool",
    "roi_pool_grad",
    "rotated_box_iou",
    "rotated_nms",
    "rotated_roi_align",
    "rotated_roi_align_grad",
    "soft_nms",
    "softmax",
    "target_assign",
]
