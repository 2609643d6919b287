"""What training computes, and what it keeps."""

import json

import keras
import pytest
import tensorflow as tf

import detops
from detops.ops import gradients
from tests.layers.test_crf import IMAGE, LOGITS
from tests.support.processes import run_python

FOR_POSITIONS = {"LatticeBuildGrad", "LatticeFilterWeightsGrad"}


def filter_gradients(to_positions):
    values, positions = tf.Variable(LOGITS), tf.Variable(LOGITS, trainable=to_positions)

    def backward():
        with tf.GradientTape() as tape:
            filtered = detops.permutohedral_filter(values, positions, normalize="symmetric")
        return tape.gradient(filtered, tape.watched_variables())

    return backward


def layer_gradients(to_positions):
    layer = detops.layers.DenseCRF(
        iterations=2, learn_compatibility=False, learn_widths=to_positions
    )
    model = keras.Sequential([keras.layers.Dense(3)])
    layer(model(LOGITS), IMAGE)

    def backward():
        with tf.GradientTape() as tape:
            refined = layer(model(LOGITS), IMAGE)
        return tape.gradient(refined, model.weights + layer.weights)

    return backward


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "traced"])
@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("make", [filter_gradients, layer_gradients])
def test_the_gradient_to_positions_is_computed_only_if_asked_for(make, asked, wrap, monkeypatch):
    called, raw_op = set(), gradients.raw_op

    def recording(op, /, **arguments):
        called.add(op)
        return raw_op(op, **arguments)

    monkeypatch.setattr(gradients, "raw_op", recording)
    wrap(make(asked))()
    assert called == {"LatticeFilter"} | (FOR_POSITIONS if asked else set())


@pytest.mark.parametrize("compatibility", [True, False])
@pytest.mark.sweep
def test_training_memory_is_at_most_linear_in_iterations_pixels_and_labels(compatibility):
    script = """
        import os, detops, numpy as np, tensorflow as tf

        compatibility = os.environ["LEARN_COMPATIBILITY"] == "True"

        def peak(iterations=4, rows=48, labels=16):
            rng = np.random.default_rng(0)
            logits = tf.Variable(rng.normal(size=(1, rows, 48, labels)), dtype=tf.float32)
            image = rng.integers(0, 256, (1, rows, 48, 3))
            layer = detops.layers.DenseCRF(
                iterations=iterations, learn_widths=True, learn_compatibility=compatibility
            )
            tf.config.experimental.reset_memory_stats("CPU:0")
            before = tf.config.experimental.get_memory_info("CPU:0")["current"]
            with tf.GradientTape() as tape:
                refined = layer(logits, image)
            tape.gradient(refined, [logits, *layer.weights])
            return tf.config.experimental.get_memory_info("CPU:0")["peak"] - before

        larger = {"iterations": 16}, {"rows": 192}, {"labels": 64}
        print([peak(), *(peak(**size) for size in larger)])
    """
    # Only this allocator keeps statistics on the CPU.
    counting = {"TF_CPU_ALLOCATOR_USE_BFC": "true", "CUDA_VISIBLE_DEVICES": ""}
    peaks = run_python(script, LEARN_COMPATIBILITY=str(compatibility), **counting)
    small, *four_times_larger = json.loads(peaks)
    assert small > 4 * (4 * 48 * 48 * 16), "the logits of each step must have been counted"
    # The allocator rounds sizes up. Anything quadratic would grow 16-fold.
    assert max(four_times_larger) < 4.5 * small
