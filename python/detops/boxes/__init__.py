"""Anchors, overlap, box coding and the steps that turn predictions into boxes.

Boxes are `(x1, y1, x2, y2)` on a continuous plane: a box is `x2 - x1` wide, with no
`+ 1`. `keras.utils.bounding_boxes.convert_format` converts other formats. Everything
here computes in float32, or in float64 if an input is.
"""

from detops.boxes.coding import decode_boxes, encode_boxes
from detops.boxes.detections import Detections, decode_detections
from detops.boxes.grid import anchors
from detops.boxes.overlap import box_iou
from detops.boxes.proposals import Proposals, generate_proposals

__all__ = [
    "Detections",
    "Proposals",
    "anchors",
    "box_iou",
    "decode_boxes",
    "decode_detections",
    "encode_boxes",
    "generate_proposals",
]
