"""Detectors made of the layers, and their backbones.

Importing this module lets `keras.saving.load_model` find them. It needs TensorFlow alone; fetching
ImageNet weights needs the `train` extra.
"""

from detops.models.detector import Detector
from detops.models.fitting import fit_anchor_sizes, fit_image_size
from detops.models.mobilenet import MobileNetV3
from detops.models.pretrained import make_backbone, make_resnet
from detops.models.resnet import ResNet
from detops.models.rfcn import RFCN
from detops.models.ssd import SSD

__all__ = [
    "RFCN",
    "SSD",
    "Detector",
    "MobileNetV3",
    "ResNet",
    "fit_anchor_sizes",
    "fit_image_size",
    "make_backbone",
    "make_resnet",
]
