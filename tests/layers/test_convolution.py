import keras
import numpy as np
import pytest
import tensorflow as tf

from detops import layers
from tests.cases.vectors import assert_close


@pytest.mark.parametrize("size", [(8, 10), (7, 9)])
@pytest.mark.parametrize("modulated", [False, True])
@pytest.mark.parametrize(
    "arguments",
    [
        {"kernel_size": 3},
        {"kernel_size": 3, "padding": "same", "strides": 2},
        {"kernel_size": (2, 4), "padding": "same", "strides": (1, 3), "use_bias": False},
        {"kernel_size": 3, "padding": "same", "dilation_rate": (2, 3), "activation": "relu"},
        {"kernel_size": 1, "strides": 2, "groups": 2},
    ],
    ids=str,
)
@pytest.mark.sweep(but_every=3)
def test_starts_equal_to_conv2d(arguments, modulated, size):
    features = np.random.default_rng(0).normal(size=(2, *size, 4)).astype(np.float32)
    plain = keras.layers.Conv2D(6, bias_initializer="random_normal", **arguments)
    with tf.device("CPU"):  # Keras compiles grouped convolutions, which the mock GPU cannot.
        want = plain(features)
    layer = layers.DeformableConv2D(6, modulated=modulated, **arguments)
    layer.build(features.shape)
    for ours, theirs in zip(layer.weights, plain.weights, strict=False):
        ours.assign(theirs)

    assert_close(layer(features), want, 1e-5)
    assert layer(keras.Input(features.shape[1:])).shape == (None, *want.shape[1:])


def test_takes_the_config_of_a_conv2d():
    plain = keras.layers.Conv2D(2, 1, kernel_initializer="ones", kernel_regularizer="l1")
    model = keras.Sequential([layers.DeformableConv2D.from_config(plain.get_config())])
    model(np.ones((1, 2, 2, 3)))
    assert_close(model.losses, [0.06], 1e-6)


def test_offsets_past_half_precision_stay_exact(mixed_policy):
    stripes = np.float32(np.arange(2100) % 2).reshape(1, 1, -1, 1)
    layer = layers.DeformableConv2D(1, 1, kernel_initializer="ones")
    layer.build(stripes.shape)
    layer.offset_conv.bias.assign([0, 2049])
    offsets, _ = layer.predict_offsets(stripes)

    assert_close(layer(stripes)[0, 0, :4, 0], [1, 0, 1, 0], 0)
    assert_close(layer(stripes, offsets)[0, 0, :4, 0], [1, 0, 1, 0], 0)


def test_a_frozen_layer_freezes_its_offsets_too():
    layer = layers.DeformableConv2D(2, 3, trainable=False)
    layer.build((None, None, None, 3))
    assert [weight.trainable for weight in layer.weights] == [False] * 4
    layer.trainable = True
    assert len(layer.trainable_weights) == 4


def test_wrong_offsets_are_refused_when_the_model_is_put_together():
    with pytest.raises(ValueError, match="offsets"):
        layers.DeformableConv2D(2, 3)(keras.Input((8, 8, 3)), keras.Input((6, 6, 17)))


def test_refuses_calls_that_leave_the_offsets_open():
    features, ones = np.ones((1, 2, 2, 1)), np.ones((1, 2, 2, 1))
    layer = layers.DeformableConv2D(1, 1)
    layer(features, np.zeros((1, 2, 2, 2)))
    assert [weight.name for weight in layer.weights] == ["kernel", "bias"]
    with pytest.raises(ValueError, match="no offsets of its own"):
        layer(features)
    with pytest.raises(ValueError, match="`modulation` was given"):
        layer(features, modulation=ones)
