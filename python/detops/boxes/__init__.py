"""Anchors, overlap, box coding, matching and the steps that turn predictions into boxes.

Boxes are `(x1, y1, x2, y2)` on a continuous plane: a box is `x2 - x1` wide, with no
`+ 1`. `keras.utils.bounding_boxes.convert_format` converts other formats. Everything
here computes in float32, or in float64 if an input is.
"""

from detops.boxes.coding import decode_boxes, encode_boxes
from detops.boxes.detections import Detections, decode_detections
from detops.boxes.grid import anchors
from detops.boxes.matching import match_boxes
from detops.boxes.matching_cost import MatchingCosts, detr_matching_cost
from detops.boxes.overlap import box_iou, generalized_box_iou
from detops.boxes.proposals import Proposals, generate_proposals
from detops.boxes.sampling import SampledProposals, sample_anchors, sample_proposals

__all__ = [
    "Detections",
    "MatchingCosts",
    "Proposals",
    "SampledProposals",
    "anchors",
    "box_iou",
    "decode_boxes",
    "decode_detections",
    "detr_matching_cost",
    "encode_boxes",
    "generalized_box_iou",
    "generate_proposals",
    "match_boxes",
    "sample_anchors",
    "sample_proposals",
]
