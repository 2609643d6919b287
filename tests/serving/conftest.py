"""One small detector, exported once in each form, and images for it."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

import detops
from detops.data import load_picture
from detops.serving import saved_model
from detops.training import Predictor
from detops_cli.__main__ import main
from tests.serving import models


@pytest.fixture(scope="session")
def detector():
    return models.detector(detops.models.RFCN, ["cat", 'a "dog" é'], **models.SMALL_RFCN)


class Unoptimised:
    """A signature that runs without Grappler, which takes seconds over each."""

    def __init__(self, signature):
        self.signature, self.structured_outputs = signature, signature.structured_outputs

    def __call__(self, **inputs):
        before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        try:
            return self.signature(**inputs)
        finally:
            tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})


@pytest.fixture(scope="session")
def portable_export(detector, tmp_path_factory, pytestconfig):
    """The folder, and the copy that export loaded from it: optimising another takes seconds."""
    load, copies = saved_model._load, []

    def load_and_keep(folder):
        loaded = load(folder)
        signatures = dict(loaded.signatures)
        # serving_files holds nearly all that the others do.
        if not pytestconfig.getoption("sweep"):
            for name in signatures.keys() - {"serving_files"}:
                signatures[name] = Unoptimised(signatures[name])
        copies.append(SimpleNamespace(signatures=signatures, loaded=loaded))
        return copies[-1]

    with mock.patch.object(saved_model, "_load", load_and_keep):
        return detops.export(detector, tmp_path_factory.mktemp("portable")), *copies


@pytest.fixture(scope="session")
def portable(portable_export):
    return portable_export[0]


@pytest.fixture(scope="session")
def native(detector, tmp_path_factory):
    """Made by the command, from a training run's folder."""
    run = tmp_path_factory.mktemp("run")
    detector.save(run / "model.keras")
    # Trying the warm-up requests takes seconds, and the tests run this model themselves.
    with mock.patch.object(saved_model, "_answered_requests", return_value=[]):
        assert main(["export", str(run), str(run / "served"), "--ops", "native"]) == 0
    return run / "served" / "1"


@pytest.fixture(scope="session")
def served(portable_export):
    return portable_export[1]


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Files of three sizes: a JPEG, a PNG, and a JPEG that lies on its side."""
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    kinds = {"a.jpg": ((90, 50), b""), "b.png": ((21, 33), b""), "c.jpg": ((70, 120), turned)}
    for name, (size, exif) in kinds.items():
        blobs = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize(size)
        blobs.save(folder / name, exif=exif)
    return [folder / name for name in kinds]


@pytest.fixture(scope="session")
def detections(detector, images):
    """What `detops detect` finds: the image, the name, the score and the box of each."""
    found = Predictor(detector)(map(load_picture, images))
    rows = [
        (str(image), detector.class_names[label], score, *box)
        for image, one in zip(images, found, strict=True)
        for box, score, label in zip(*one, strict=True)
    ]
    assert {row[0] for row in rows} == set(map(str, images))
    return rows
