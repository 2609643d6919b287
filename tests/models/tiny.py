"""Detectors and datasets small enough to train in a test."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from detops import data, models

SIZE = (48, 64)


def plain_backbone():
    """Stock layers only, returning a dict whose keys are not in the maps' order."""
    images = keras.Input((None, None, 3))
    fine = keras.layers.Conv2D(24, 8, strides=8, activation="relu")(images / 128 - 1)
    coarse = keras.layers.Conv2D(24, 3, strides=2, padding="same", activation="relu")(fine)
    return keras.Model(images, {"fine": fine, "coarse": coarse})


def shrink_named_resnets(monkeypatch):
    """A detector that asks for a ResNet by name then gets a shallow and narrow one."""
    monkeypatch.setattr(
        "detops.models.pretrained.ResNet",
        lambda _, **options: models.ResNet(10, width=8, **options),
    )


def detector(kind, dataset, **options):
    if kind is models.RFCN:
        options = {"grid_size": 3, "num_proposals": 24, "hard_examples": 16, **options}
    if "backbone" not in options:
        options["backbone"] = plain_backbone()
    return kind.for_dataset(dataset, **{"image_size": SIZE, "head_width": 32, **options})


def batch(counts, ragged=False):
    """Noise, with so many boxes of two classes in each image."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 24, (sum(counts), 2))
    boxes = np.hstack([corners, corners + rng.uniform(8, 24, corners.shape)])
    rows = {"boxes": np.float32(boxes), "labels": rng.integers(0, 2, sum(counts), np.int32)}
    truth = {name: tf.RaggedTensor.from_row_lengths(x, counts) for name, x in rows.items()}
    return {
        "images": tf.constant(rng.uniform(0, 255, (len(counts), *SIZE, 3)), tf.float32),
        "bounding_boxes": truth if ragged else {k: x.to_tensor(-1) for k, x in truth.items()},
    }


def sample(boxes, labels, size=(100, 100), crowd=None, difficult=None):
    """A sample without an image, of `size` = (height, width)."""
    unset = [False] * len(labels)
    return data.Sample(
        Path("none.jpg"),
        *size[::-1],
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(labels, np.int32),
        np.array(crowd or unset, bool),
        np.array(difficult or unset, bool),
    )


def flat(weights):
    return np.concatenate([np.ravel(weight) for weight in weights])
