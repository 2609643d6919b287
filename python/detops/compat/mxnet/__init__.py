"""MXNet 1.x operators. Maps are `(batch, channels, height, width)`.

ROIs are `(num_rois, 5)` rows `(image, x1, y1, x2, y2)`. The arguments are those of
`mx.nd` and `mx.nd.contrib`, without `name` and `out`.
"""

from detops.compat.mxnet.convolution import ModulatedDeformableConvolution
from detops.compat.mxnet.lattice import Permutohedral
from detops.compat.mxnet.multibox import MultiBoxDetection, MultiBoxPrior, MultiBoxTarget
from detops.compat.mxnet.pooling import DeformablePSROIPooling, PSROIPooling, ROIAlign, ROIPooling
from detops.compat.mxnet.proposal import MultiProposal

__all__ = [
    "DeformablePSROIPooling",
    "ModulatedDeformableConvolution",
    "MultiBoxDetection",
    "MultiBoxPrior",
    "MultiBoxTarget",
    "MultiProposal",
    "PSROIPooling",
    "Permutohedral",
    "ROIAlign",
    "ROIPooling",
]
