import sys

import keras
import numpy as np
import pytest
from PIL import Image

from detops.models import SSD, ResNet
from detops.models.training_images import TrainingImages
from tests.serving.models import shaken

# Importing OpenVINO would otherwise report to Intel.
sys.modules["openvino_telemetry"] = None


@pytest.fixture(scope="session")
def ssd():
    keras.utils.set_random_seed(0)
    model = SSD(
        ["cat", 'a "dog" é'],
        backbone=ResNet(10, stages=3, width=4),
        image_size=(32, 48),
        anchor_sizes=[(12, 12), (16, 24)],
        head_width=4,
        max_detections=16,
        class_thresholds=[0.02, 0.03],
    )
    model.training_images = TrainingImages("0" * 16, (40, 60), 2400, tiled=True)
    return shaken(model)


@pytest.fixture(scope="session")
def photo(tmp_path_factory):
    """Larger than a tile of `ssd`."""
    blobs = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)
    Image.fromarray(blobs).resize((90, 50)).save(path := tmp_path_factory.mktemp("photo") / "a.png")
    return path
