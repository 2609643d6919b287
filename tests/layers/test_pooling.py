import keras
import numpy as np
import pytest
import tensorflow as tf

import detops
from detops import layers
from tests.cases.vectors import assert_close

RAMP = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)
WHOLE = np.float32([[[0, 0, 3, 3]]])


@pytest.mark.parametrize("jit_compile", [False, True, "auto"])
def test_fit_follows_the_gradient_of_the_maxima(jit_compile):
    features, rois = keras.Input((4, 4, 1)), keras.Input((None, 4))
    shift = keras.layers.EinsumDense(
        "bhwc,c->bhwc", (4, 4, 1), bias_axes="hw", kernel_initializer="ones"
    )
    model = keras.Model([features, rois], layers.ROIPooling(2)(shift(features), rois))
    model.compile(keras.optimizers.SGD(4.0), "mae", jit_compile=jit_compile)

    assert model.predict([RAMP, WHOLE], verbose=0).ravel().tolist() == [5, 7, 13, 15]
    model.fit([RAMP, WHOLE], np.zeros((1, 1, 2, 2, 1)), verbose=0)
    assert_close(shift.bias, -1.0 * np.isin(RAMP[0], [5, 7, 13, 15]), 0)


def test_corners_past_half_precision_stay_exact(mixed_policy):
    stripes = np.float32(np.arange(2100) % 2).reshape(1, 1, -1, 1)
    pooled = layers.ROIAlign((1, 4), sampling_ratio=1)(stripes, np.float32([[0, 2048, 0, 2052, 1]]))
    assert pooled.dtype == mixed_policy.compute_dtype
    assert_close(pooled[0, 0, :, 0], [0, 1, 0, 1], 0)


@pytest.mark.parametrize("image", [257, 2049])
def test_image_indices_past_half_precision_stay_exact(image, mixed_policy):
    features = np.float32(np.arange(2051) == image).reshape(-1, 1, 1, 1)
    assert_close(layers.ROIPooling(1)(features, np.float32([[image, 0, 0, 0, 0]])), [[[[1]]]], 0)


def test_learned_offsets_start_at_zero():
    layer = layers.DeformablePSROIPooling(2, group_size=1, sampling_ratio=1)
    assert layer(RAMP, WHOLE).numpy().ravel().tolist() == [0, 1.5, 6, 7.5]
    assert_close(layer.predict_offsets(RAMP, WHOLE), np.zeros((1, 1, 2, 2, 2)), 0)


def test_learned_offsets_agree_across_the_forms_of_rois():
    features = np.random.default_rng(0).normal(size=(2, 6, 6, 8)).astype(np.float32)
    flat = np.float32([[0, 0, 0, 4, 4], [0, 1, 2, 5, 4], [1, 2, 0, 5, 3]])
    layer = layers.DeformablePSROIPooling(2)
    at_rest = layer(features, flat)
    layer.offset_kernel.assign(tf.ones_like(layer.offset_kernel))
    moved = layer(features, flat)
    assert np.abs(moved - at_rest).max() > 0.01

    ragged = tf.RaggedTensor.from_row_lengths(flat[:, 1:], [2, 1])
    pooled = layer(features, ragged)
    assert pooled.row_lengths().numpy().tolist() == [2, 1]
    assert_close(pooled.flat_values, moved, 1e-6)
    assert_close(layer(features, ragged.to_tensor())[0], moved[:2], 1e-6)


def test_given_offsets_replace_the_learned_ones():
    layer = layers.DeformablePSROIPooling(2, group_size=1)
    layer(RAMP, WHOLE)
    offsets = np.ones((1, 1, 2, 2, 2), np.float32)
    want = detops.deformable_psroi_pool(RAMP, WHOLE, offsets, 2, group_size=1)
    assert_close(layer(RAMP, WHOLE, offsets), want, 0)


def test_a_layer_built_for_given_offsets_has_none_of_its_own():
    layer = layers.DeformablePSROIPooling(1)
    layer(RAMP, WHOLE, np.zeros((1, 1, 1, 1, 2), np.float32))
    assert not layer.weights
    with pytest.raises(ValueError, match="no offsets of its own"):
        layer(RAMP, WHOLE)


def test_declares_the_sizes_that_are_known():
    features, rois = keras.Input((None, None, 18)), keras.Input((5, 4))
    assert layers.ROIAlign((2, 3))(features, rois).shape == (None, 5, 2, 3, 18)
    assert layers.DeformablePSROIPooling(3)(features, rois).shape == (None, 5, 3, 3, 2)
