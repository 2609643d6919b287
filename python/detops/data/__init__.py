"""Labelled images in Pascal VOC, COCO or YOLO form, and batches of them for training.

Needs the `train` extra.
"""

from detops.data.augmentation import Augmentation
from detops.data.dataset import Dataset, Sample
from detops.data.images import load_picture
from detops.data.pipeline import batches
from detops.data.problems import Problem
from detops.data.reading import read, splits

__all__ = [
    "Augmentation",
    "Dataset",
    "Problem",
    "Sample",
    "batches",
    "load_picture",
    "read",
    "splits",
]
