"""The ops as Keras 3 layers.

Under a mixed-precision policy they compute features in the policy's type and leave
coordinates as they come. Importing this module lets `keras.models.load_model` find them.
"""

from detops.layers.assignment import DETRMatchingCost, LinearAssignment
from detops.layers.attention import DeformableAttention
from detops.layers.convolution import DeformableConv2D
from detops.layers.crf import DenseCRF
from detops.layers.filtering import PermutohedralFilter
from detops.layers.loss import MultiBoxLoss
from detops.layers.masks import MaskTargets, PasteMasks
from detops.layers.overlap import RotatedBoxIoU
from detops.layers.pooling import (
    DeformablePSROIPooling,
    PSROIPooling,
    ROIAlign,
    ROIPooling,
    RotatedROIAlign,
)
from detops.layers.pyramid import MultilevelROIAlign
from detops.layers.sampling import AnchorSampler, ProposalSampler
from detops.layers.suppression import (
    NonMaxSuppression,
    RotatedNonMaxSuppression,
    SoftNonMaxSuppression,
)
from detops.layers.targets import BoxMatcher, MultiBoxTarget, TargetAssign

__all__ = [
    "AnchorSampler",
    "BoxMatcher",
    "DETRMatchingCost",
    "DeformableAttention",
    "DeformableConv2D",
    "DeformablePSROIPooling",
    "DenseCRF",
    "LinearAssignment",
    "MaskTargets",
    "MultiBoxLoss",
    "MultiBoxTarget",
    "MultilevelROIAlign",
    "NonMaxSuppression",
    "PSROIPooling",
    "PasteMasks",
    "PermutohedralFilter",
    "ProposalSampler",
    "ROIAlign",
    "ROIPooling",
    "RotatedBoxIoU",
    "RotatedNonMaxSuppression",
    "RotatedROIAlign",
    "SoftNonMaxSuppression",
    "TargetAssign",
]
