import keras
import numpy as np
import pytest
import tensorflow as tf

import detops
from detops import layers
from tests.cases.vectors import assert_close

rng = np.random.default_rng(0)
LOGITS = rng.normal(size=(1, 5, 6, 3)).astype(np.float32)
IMAGE = rng.integers(100, 140, (1, 5, 6, 3), np.uint8)


@pytest.mark.parametrize("image", [None, IMAGE], ids=["alone", "guided"])
def test_defaults_are_those_of_the_function(image):
    assert_close(layers.DenseCRF()(LOGITS, image), detops.dense_crf(LOGITS, image), 1e-6)


def test_a_saved_model_keeps_the_defaults_that_it_was_built_with(tmp_path, monkeypatch):
    inputs = keras.Input((None, None, 3)), keras.Input((None, None, 3))
    model = keras.Model(inputs, layers.DenseCRF()(*inputs))
    model.save(tmp_path / "crf.keras")
    monkeypatch.setattr("detops.layers.crf.default_kernels", lambda _: [detops.CRFKernel(9)])
    reloaded = keras.models.load_model(tmp_path / "crf.keras")
    assert_close(reloaded((LOGITS, IMAGE)), model((LOGITS, IMAGE)), 0)


def test_weights_take_the_shape_and_value_of_each_kernel():
    initial = [2.0, [1.0, 2.0, 3.0], np.arange(9.0).reshape(3, 3)]
    layer = layers.DenseCRF(
        [detops.CRFKernel(1, weight=weight) for weight in initial], learn_compatibility=False
    )
    layer(LOGITS)
    for weight, want in zip(layer.trainable_weights, initial, strict=True):
        assert_close(weight, want, 0)


def test_learns_widths_only_on_request():
    def names(**options):
        layer = layers.DenseCRF([detops.CRFKernel(2, 30)], **options)
        layer(LOGITS, IMAGE)
        return {weight.name.removeprefix("kernel_0_") for weight in layer.trainable_weights}

    assert names() == {"weight", "compatibility"}
    assert names(learn_widths=True) - names() == {"spatial_std_stretch", "color_std_stretch"}


@pytest.mark.parametrize("stretch", [-1e30, 1e30])
def test_no_step_takes_a_width_out_of_range(stretch):
    layer = layers.DenseCRF([detops.CRFKernel(2, 32)], learn_widths=True)
    layer(LOGITS, IMAGE)
    for weight in layer.weights[1:3]:
        weight.assign(stretch)
    (kernel,), factor = layer.current_kernels(), 32.0 ** np.sign(stretch)
    assert_close([kernel.spatial_std, kernel.color_std], [2 * factor, 32 * factor], 1e-6)
    assert np.isfinite(layer(LOGITS, IMAGE)).all()


@pytest.mark.parametrize(("grid", "channels"), [((7,), 1), ((4, 5), 6), ((3, 4, 5), 2)])
def test_every_weight_has_the_gradient_of_finite_differences(grid, channels):
    rng = np.random.default_rng(1)
    logits, upstream = rng.normal(size=(2, 2, *grid, 3))
    guide = rng.normal(size=(2, *grid, channels))
    kernels = [
        detops.CRFKernel(rng.uniform(1, 2, len(grid)), weight=rng.random(3)),
        detops.CRFKernel(2.3, rng.uniform(2, 3, channels), rng.random((3, 3)), "after"),
    ]
    layer = layers.DenseCRF(kernels, iterations=2, learn_widths=True, dtype="float64")

    def loss():
        return tf.reduce_sum(layer(logits, guide) * upstream)

    with tf.GradientTape() as tape:
        value = loss()
    for weight, gradient in zip(layer.weights, tape.gradient(value, layer.weights), strict=True):
        step = 1e-6 * rng.normal(size=weight.shape)
        weight.assign_add(step)
        ahead = loss()
        weight.assign_sub(2 * step)
        assert 2 * np.vdot(gradient, step) == pytest.approx(float(ahead - loss()), 1e-5), (
            weight.name
        )
        weight.assign_add(step)


def test_fit_finds_the_channel_that_tells_the_labels_apart():
    rng = np.random.default_rng(0)
    truth = np.kron(rng.integers(0, 2, (4, 4, 4)), np.ones((3, 3), int))
    guide = np.stack([20.0 * truth, rng.uniform(0, 255, truth.shape)], -1)
    logits = np.eye(2)[truth] + rng.normal(0, 1, (*truth.shape, 2))
    layer = layers.DenseCRF([detops.CRFKernel(3, (30, 30), 2)], iterations=2, learn_widths=True)
    inputs = keras.Input((None, None, 2)), keras.Input((None, None, 2))
    model = keras.Model(inputs, layer(*inputs))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.1), loss)
    losses = [model.train_on_batch((logits, guide), truth) for _ in range(25)]

    telling, noise = layer.current_kernels()[0].color_std
    assert telling < 15 and noise > 45
    assert losses[-1] < losses[0] / 2


def test_a_volume_is_refined_across_its_slices():
    logits = np.tile(np.float32([1, 0]), (1, 5, 4, 4, 1))
    logits[:, 2] = 0, 0.5
    for depth_std, want in (0.01, [0, 0, 1, 0, 0]), (2, [0] * 5):
        layer = layers.DenseCRF([detops.CRFKernel((depth_std, 1, 1), weight=3)])
        assert np.argmax(layer(logits), -1)[0, :, 1, 1].tolist() == want


def test_only_the_compatibility_needs_the_number_of_labels():
    unknown = keras.Input((None, None, None))
    assert layers.DenseCRF(learn_compatibility=False)(unknown).shape == unknown.shape
    with pytest.raises(ValueError, match="`logits` must have a known number of labels"):
        layers.DenseCRF()(unknown)


def test_a_weight_for_other_labels_is_refused():
    with pytest.raises(ValueError, match=r"`weight`.*3 labels.*\(1,\)"):
        layers.DenseCRF([detops.CRFKernel(1, weight=[2.0])])(LOGITS)
