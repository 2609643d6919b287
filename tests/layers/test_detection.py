"""The target, loss and suppression layers, put together as a detector does."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import detops
from detops import layers
from tests.cases.vectors import assert_close

ANCHORS = np.asarray(detops.anchors((2, 2), 300, [300]))
DATA = {
    "features": np.eye(12, dtype=np.float32).reshape(3, 4, 12),
    "boxes": np.float32([[[20, 10, 290, 310]], [[290, 300, 610, 590]], [[0, 0, 0, 0]]]),
    "labels": np.int32([[0], [1], [-1]]),
}


def detector(ragged=False):
    inputs = {
        "features": keras.Input((4, 12), name="features"),
        "boxes": keras.Input((None, 4), ragged=ragged, name="boxes"),
        "labels": keras.Input((None,), dtype="int32", ragged=ragged, name="labels"),
    }
    head = keras.layers.Dense(7, kernel_initializer="zeros")(inputs["features"])
    deltas, logits = head[..., :4], head[..., 4:]
    matcher = layers.MultiBoxTarget(negative_mining_ratio=1)
    targets = matcher(ANCHORS, inputs["boxes"], inputs["labels"], logits)
    model = keras.Model(inputs, layers.MultiBoxLoss()(targets, deltas, logits))
    model.compile(keras.optimizers.SGD(0.3))
    return model


def test_trains_without_a_compiled_loss_and_reloads(tmp_path):
    model = detector()
    losses = model.fit(DATA, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 3

    model.save(tmp_path / "detector.keras")
    reloaded = keras.models.load_model(tmp_path / "detector.keras")
    shares = reloaded.predict(DATA, verbose=0)
    assert_close(shares, model(DATA), 1e-6)
    assert shares.sum() == pytest.approx(reloaded.evaluate(DATA, verbose=0))


def test_ragged_truths_equal_padded_ones():
    ragged = {
        name: tf.ragged.boolean_mask(DATA[name], DATA["labels"] >= 0)
        for name in ("boxes", "labels")
    }
    ragged["features"] = tf.constant(DATA["features"])
    assert_close(detector(ragged=True)(ragged), detector()(DATA), 0)


def test_anchors_of_zeros_are_ignored_unless_the_layer_was_stored_without_that_option():
    layer = layers.MultiBoxTarget()
    stored = {name: x for name, x in layer.get_config().items() if name != "padded_anchors"}
    inputs = np.zeros((1, 4), np.float32), DATA["boxes"][:1], DATA["labels"][:1]
    assert layers.MultiBoxTarget.from_config(layer.get_config())(*inputs).labels == -1
    assert layers.MultiBoxTarget.from_config(stored)(*inputs).labels == 0


def test_areas_past_float16_are_suppressed_right(mixed_policy):
    boxes, scores = np.float32([[[0, 0, 300, 300], [0, 0, 300, 290]]]), np.float16([[0.9, 0.8]])
    indices, counts = layers.NonMaxSuppression(2)(boxes, scores)
    assert (indices.numpy().tolist(), counts.numpy().tolist()) == ([[0, -1]], [1])
