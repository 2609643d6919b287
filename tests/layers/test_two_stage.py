"""What the samplers and the mask layers add to their functions."""

import keras
import numpy as np
import pytest

import detops
from detops import layers
from tests.cases.vectors import assert_close

PROPOSALS = np.tile(np.float32([0, 0, 1, 1]), (1, 1000, 1))
TARGETS = detops.match_boxes(PROPOSALS, [[[0, 0, 1, 1]]], [[0]])


def draws(layer, *modes):
    return [tuple(layer(PROPOSALS, TARGETS, **mode).indices[0].numpy()) for mode in modes]


def test_each_call_draws_anew_unless_it_is_not_training():
    layer, training, testing = layers.ProposalSampler(16), {"training": True}, {"training": False}
    first, *trained, last = draws(layer, testing, training, training, {}, {}, testing)
    assert first == last
    assert len(set(trained)) == 4


def test_the_seed_fixes_the_draws():
    def seeded_by_keras(seed):
        keras.utils.set_random_seed(seed)
        return layers.ProposalSampler(16)

    for make in seeded_by_keras, lambda seed: layers.ProposalSampler(16, seed=seed):
        first, same, other = (draws(make(seed), {}, {}) for seed in (1, 1, 2))
        assert first == same != other


def test_a_compiled_fit_draws_anew_at_each_step():
    """Each anchor has its own weight, which moves only when that anchor is drawn."""
    inputs, anchors = keras.Input((1,)), PROPOSALS[0, :50]
    truth = keras.Input((1, 4)), keras.Input((1,), dtype="int32")
    targets = layers.AnchorSampler(2, seed=0)(layers.BoxMatcher()(anchors, *truth))
    scores = keras.layers.Dense(50, use_bias=False, kernel_initializer="ones")(inputs)
    model = keras.Model([inputs, *truth], scores * targets.label_weights)
    model.compile("sgd", "mse", jit_compile=True)
    batch = [np.ones((1, 1)), PROPOSALS[:, :1], np.int32([[0]])]
    for _ in range(4):
        model.train_on_batch(batch, np.zeros((1, 50)))
    assert 1 < np.sum(model.get_weights()[0] != 1) <= 4


MASKS, BOXES = np.float32([[[[1, 0.5]]]]), np.float32([[[1, 0, 3, 2]]])


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_masks_are_pasted_at_the_size_of_the_images(data_format):
    inputs = keras.Input((None, 1, 2)), keras.Input((None, 4)), keras.Input((None, None, None))
    model = keras.Model(inputs, layers.PasteMasks(data_format=data_format)(*inputs))
    images = np.zeros((1, 4, 5, 3) if data_format == "channels_last" else (1, 3, 4, 5))
    pasted = model.predict_on_batch((MASKS, BOXES, images))
    assert_close(pasted, detops.paste_masks(MASKS, BOXES, (4, 5)), 1e-6)


def test_pasting_takes_its_size_from_one_place():
    with pytest.raises(ValueError, match="`image_size` is None and `images` is None"):
        layers.PasteMasks()(MASKS, BOXES)
    with pytest.raises(ValueError, match=r"`image_size` is \(4, 4\) and `images` is given"):
        layers.PasteMasks(4)(MASKS, BOXES, np.zeros((1, 4, 4, 3)))
