import keras
import numpy as np
import pytest

from detops.models import SSD


@pytest.fixture(scope="session")
def fixed(tmp_path_factory):
    """A model that finds a star in the middle of every image: its one anchor."""
    backbone = keras.saving.serialize_keras_object(keras.layers.AveragePooling2D((32, 64)))
    sizes = {"image_size": (32, 64), "anchor_sizes": [(16, 16)]}
    model = SSD.from_config({"class_names": ["circle", "star"], "backbone": backbone, **sizes})
    head = model.head.convs[0]
    head.set_weights([np.zeros(head.kernel.shape), np.array([0, 0, 0, 0, 0, -9, 7])])
    path = tmp_path_factory.mktemp("fixed") / "model.keras"
    model.save(path)
    return path
