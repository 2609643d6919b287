"""The ops as Keras 3 layers.

Under a mixed-precision policy they compute features in the policy's type and leave
coordinates as they come. Importing this module lets `keras.models.load_model` find them.
"""

from detops.layers.convolution import DeformableConv2D
from detops.layers.crf import DenseCRF
from detops.layers.filtering import PermutohedralFilter
from detops.layers.loss import MultiBoxLoss
from detops.layers.pooling import DeformablePSROIPooling, PSROIPooling, ROIAlign, ROIPooling
from detops.layers.suppression import NonMaxSuppression
from detops.layers.targets import MultiBoxTarget, TargetAssign

__all__ = [
    "DeformableConv2D",
    "DeformablePSROIPooling",
    "DenseCRF",
    "MultiBoxLoss",
    "MultiBoxTarget",
    "NonMaxSuppression",
    "PSROIPooling",
    "PermutohedralFilter",
    "ROIAlign",
    "ROIPooling",
    "TargetAssign",
]
