"""What would go wrong in silence is refused, and what Keras users wrap a layer in works."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import detops
from detops import layers

RANDOM = np.random.default_rng(0)
MAPS = np.float32(RANDOM.normal(size=(4, 8, 8, 4)))
FLAT_ROIS = np.float32([[image, 0, 0, 4, 4] for image in range(4)])


def pooling_model(rois_shape):
    maps, rois = keras.Input((8, 8, 4)), keras.Input(rois_shape)
    pooled = layers.ROIAlign(1)(keras.layers.Dense(1)(maps), rois)
    model = keras.Model([maps, rois], keras.layers.Flatten()(pooled))
    model.compile("sgd", "mse")
    return model


def test_fit_refuses_to_shuffle_flat_rois_apart_from_their_images():
    targets = np.zeros((4, 1))
    with pytest.raises(ValueError, match="which `fit` shuffles apart from the images"):
        pooling_model((5,)).fit([MAPS, FLAT_ROIS], targets, verbose=0)
    batches = tf.data.Dataset.from_tensors(((MAPS, FLAT_ROIS), targets))
    for shape, arguments in [
        ((5,), {"x": [MAPS, FLAT_ROIS], "y": targets, "shuffle": False}),
        ((5,), {"x": batches}),
        ((1, 4), {"x": [MAPS, FLAT_ROIS[:, None, 1:]], "y": targets}),
    ]:
        assert pooling_model(shape).fit(**arguments, verbose=0).history["loss"][0] > 0


def test_fit_does_not_take_the_labels_of_five_truths_for_flat_rois():
    maps, labels = keras.Input((8, 8, 4)), keras.Input((5,), dtype="int32")
    rois = keras.layers.Lambda(lambda _: tf.constant(FLAT_ROIS), output_shape=(5,))(labels)
    model = keras.Model([maps, labels], layers.ROIAlign(1)(keras.layers.Dense(1)(maps), rois))
    model.compile("sgd", "mse")
    classes = np.int32([[0, 1, -1, -1, -1], [2, 0, 0, 1, 1], [1, -1, -1, -1, -1], [0, 2, 1, 0, -1]])
    assert model.fit([MAPS, classes], np.zeros((4, 1, 1, 1)), verbose=0).history["loss"][0] > 0


@pytest.mark.parametrize("name", ["negative_mining_thresh", "minimum_negative_samples"])
def test_an_option_without_effect_is_refused_unless_it_was_stored(name):
    refusal = f"`{name}` is 2, but it has no effect"
    with pytest.raises(ValueError, match=refusal):
        layers.MultiBoxTarget(**{name: 2})
    with pytest.raises(ValueError, match=refusal):
        detops.multibox_target([[0, 0, 1, 1]], [[[0, 0, 1, 1]]], [[0]], **{name: 2})
    config = layers.MultiBoxTarget().get_config()
    assert layers.MultiBoxTarget.from_config(config | {name: 2}).get_config() == config


@pytest.mark.parametrize("option", ["modulated", "offset_groups", "part_size"])
def test_options_of_learned_offsets_must_fit_the_given_ones(option):
    def call(layer):
        if option == "part_size":
            return layer(MAPS, FLAT_ROIS, np.zeros((4, 2, 2, 2), "float32"))
        return layer(MAPS, np.zeros((4, 8, 8, 2), "float32"))

    kind, sizes = (layers.DeformableConv2D, (2, 1))
    if option == "part_size":
        kind, sizes = layers.DeformablePSROIPooling, (2,)
    given = {option: True if option == "modulated" else 4}
    with pytest.raises(ValueError, match=f"`{option}` is .* no effect on the `offsets`"):
        call(kind(*sizes, **given))
    call(plain := kind(*sizes))
    stored = keras.saving.serialize_keras_object(plain)
    stored["config"] |= given
    assert keras.saving.deserialize_keras_object(stored).built


@pytest.mark.parametrize("frames", [pytest.param(3, marks=pytest.mark.sweep), None])
@pytest.mark.parametrize("make", [layers.DenseCRF, lambda: layers.DeformableConv2D(2, 3)])
def test_time_distributed_treats_each_frame_as_if_alone(make, frames):
    # Keras takes an unknown number of frames to be the batch's size.
    clips, layer = np.float32(RANDOM.normal(size=(3, 3, 8, 8, 2))), make()
    model = keras.Sequential([keras.Input((frames, 8, 8, 2)), keras.layers.TimeDistributed(layer)])
    expected = np.stack([layer(clip) for clip in clips])
    assert model.output_shape == (None, frames, *expected.shape[2:])
    spec = tf.TensorSpec((None, frames, 8, 8, 2))
    np.testing.assert_allclose(tf.function(model, [spec])(clips), expected, atol=1e-5)


def test_a_checkpoint_holds_every_weight_of_a_crf(tmp_path):
    trained, fresh = (layers.DenseCRF(learn_widths=True) for _ in range(2))
    trained(MAPS)
    trained.set_weights([weight + 0.5 for weight in trained.get_weights()])
    tf.train.Checkpoint(crf=fresh).restore(tf.train.Checkpoint(crf=trained).save(tmp_path / "c"))
    fresh.build(MAPS.shape)
    np.testing.assert_array_equal(fresh(MAPS), trained(MAPS))


LINEAR = {
    "roi_align": lambda x: detops.roi_align(x, FLAT_ROIS, 2),
    "psroi_pool": lambda x: detops.psroi_pool(x, FLAT_ROIS, 2),
    "bilinear": lambda x: detops.roi_pool(x, FLAT_ROIS / [1, 8, 8, 8, 8], 2, method="bilinear"),
}
NOT_FORWARD = [
    lambda x: detops.deform_conv2d(x, tf.fill((4, 8, 8, 2), 0.3), tf.ones((1, 1, 4, 2))),
    lambda x: detops.deformable_psroi_pool(x, FLAT_ROIS, tf.ones((4, 2, 2, 2)), 2),
    lambda x: detops.permutohedral_filter(x, MAPS),
    detops.dense_crf,
]


def forward_mode(function, direction):
    maps = tf.constant(MAPS)
    with tf.autodiff.ForwardAccumulator(maps, tf.constant(direction)) as accumulator:
        outputs = function(maps)
    return accumulator.jvp(outputs)


@pytest.mark.parametrize("name", LINEAR)
def test_forward_mode_gives_the_product(name):
    direction = MAPS[::-1].copy()
    expected = LINEAR[name](direction)
    np.testing.assert_allclose(forward_mode(LINEAR[name], direction), expected, atol=1e-5)


@pytest.mark.parametrize("function", NOT_FORWARD)
def test_or_says_that_it_does_not(function):
    with pytest.raises(NotImplementedError, match="Forward mode"):
        forward_mode(function, MAPS)
