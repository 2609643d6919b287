"""Native detection and segmentation ops for TensorFlow and Keras 3.

Importing the package loads the ops and registers the layers, so it must come before loading a
`.keras` file or a SavedModel that uses them.
"""

from importlib import metadata

from detops import compat, layers, models
from detops._library import build_info
from detops.boxes import (
    anchors,
    box_iou,
    decode_boxes,
    decode_detections,
    detr_matching_cost,
    encode_boxes,
    generalized_box_iou,
    generate_proposals,
    match_boxes,
    sample_anchors,
    sample_proposals,
)
from detops.losses import multibox_loss
from detops.masks import mask_targets, paste_masks
from detops.ops import (
    CRFKernel,
    Targets,
    deform_conv2d,
    deformable_attention,
    deformable_psroi_pool,
    dense_crf,
    linear_assignment,
    multibox_target,
    multilevel_roi_align,
    nms,
    permutohedral_filter,
    psroi_pool,
    roi_align,
    roi_pool,
    rotated_box_iou,
    rotated_nms,
    rotated_roi_align,
    soft_nms,
    target_assign,
)
from detops.serving import export

__version__ = metadata.version("detops")

__all__ = [
    "CRFKernel",
    "Targets",
    "anchors",
    "box_iou",
    "build_info",
    "compat",
    "decode_boxes",
    "decode_detections",
    "deform_conv2d",
    "deformable_attention",
    "deformable_psroi_pool",
    "dense_crf",
    "detr_matching_cost",
    "encode_boxes",
    "export",
    "generalized_box_iou",
    "generate_proposals",
    "layers",
    "linear_assignment",
    "mask_targets",
    "match_boxes",
    "models",
    "multibox_loss",
    "multibox_target",
    "multilevel_roi_align",
    "nms",
    "paste_masks",
    "permutohedral_filter",
    "psroi_pool",
    "roi_align",
    "roi_pool",
    "rotated_box_iou",
    "rotated_nms",
    "rotated_roi_align",
    "sample_anchors",
    "sample_proposals",
    "soft_nms",
    "target_assign",
]
