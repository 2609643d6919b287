"""Where the attention layer looks, and what it refuses."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from detops import layers
from tests.cases.vectors import assert_close
from tests.layers.cases import LEVELS, MAPS, fractions, normal

QUERIES, POINTS = normal(5, 3), fractions(5, 2)
GIVEN = {"locations": fractions(5, 2, 2, 4, 2), "weights": fractions(5, 2, 2, 4)}


def first_points(layer, references):
    maps = [np.zeros((2, *level, 8), np.float32) for level in LEVELS]
    layer(maps, QUERIES, references)
    return layer.predict_points(maps, QUERIES, references)


def test_each_head_starts_along_its_own_direction_with_equal_weights():
    references = fractions(5, len(LEVELS), 2)
    locations, weights = first_points(layers.DeformableAttention(8, 3), references)
    cells = (locations - references[:, :, None, :, None]) * np.float32(LEVELS)[:, None, ::-1]
    directions = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)]
    steps = np.float32(directions)[:, None, None] * np.float32([[1], [2], [3]])
    assert_close(cells, np.broadcast_to(steps, cells.shape), 1e-5)
    assert_close(weights, np.full((2, 5, 8, 2, 3), 1 / 6), 1e-6)


def test_the_last_point_of_each_level_starts_on_the_reference_box():
    boxes = np.tile(np.float32([0.5, 0.4, 0.2, 0.6]), (2, 5, 1))
    locations, _ = first_points(layers.DeformableAttention(4, [1, 2]), boxes)
    rightwards, downwards = locations[0, 0, :2]
    assert_close(rightwards, [[0.6, 0.4], [0.55, 0.4], [0.6, 0.4]], 1e-6)
    assert_close(downwards, [[0.5, 0.7], [0.5, 0.55], [0.5, 0.7]], 1e-6)


def test_it_takes_the_points_that_it_predicts():
    layer = layers.DeformableAttention(2)
    want = layer(MAPS, QUERIES, POINTS)
    locations, weights = layer.predict_points(MAPS, QUERIES, POINTS)
    assert_close(layer(MAPS, locations=locations, weights=weights), want, 0)


def test_locations_are_not_rounded_under_mixed_precision(mixed_policy):
    want, _ = first_points(layers.DeformableAttention(8, dtype="float32"), POINTS)
    got, weights = first_points(layers.DeformableAttention(8), POINTS)
    assert got.dtype == weights.dtype == tf.float32
    assert_close(got, want, 0)


def test_padding_cannot_reach_the_result():
    layer, masks = layers.DeformableAttention(2), [fractions(*level) < 0.5 for level in LEVELS]
    spoiled = [np.where(mask[..., None], np.nan, x) for mask, x in zip(masks, MAPS, strict=True)]
    want = layer(MAPS, QUERIES, POINTS, padding_masks=masks)
    assert_close(layer(spoiled, QUERIES, POINTS, padding_masks=masks), want, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": MAPS[0]}, r"`features` must be a list.*\(2, 5, 7, 6\)"),
        ({"features": []}, "`features` must be a list of maps"),
        ({"features": [MAPS[0], MAPS[1][..., :4]]}, r"same channels.*\(2, 3, 2, 4\)"),
        ({"features": [x[..., :5] for x in MAPS]}, r"multiple of 2.*\(2, 5, 7, 5\)"),
        ({"queries": QUERIES[0]}, r"`queries`.*\(5, 3\)"),
        ({"reference_points": None}, r"the call has \['queries'\]"),
        (GIVEN, "or else `locations` and `weights`"),
        ({"reference_points": fractions(5, 3)}, r"`reference_points`.*\(2, 5, 3\)"),
        ({"reference_points": fractions(1, 2)}, r"`reference_points`.*queries = 5"),
        ({"reference_points": fractions(5, 3, 2)}, r"`reference_points`.*\(2, 5, 3, 2\)"),
        ({"padding_masks": [fractions(5, 7) < 0]}, r"`padding_masks`.*\(2, 3, 2\)"),
        ({"padding_masks": [fractions(*x) for x in LEVELS]}, "`padding_masks`.*float32"),
    ],
)
def test_a_bad_first_call_is_named(changes, message):
    call = {"features": MAPS, "queries": QUERIES, "reference_points": POINTS} | changes
    with pytest.raises(ValueError, match=message):
        layers.DeformableAttention(2)(**call)


def test_later_calls_must_fit_the_first():
    layer = layers.DeformableAttention(2)
    layer(MAPS, **GIVEN)
    with pytest.raises(ValueError, match="has no points of its own"):
        layer(MAPS, QUERIES, POINTS)
    with pytest.raises(ValueError, match="`features` must be a list of 2 maps"):
        layer(MAPS[:1], **GIVEN)


def test_the_options_must_fit_the_maps_and_the_given_points():
    with pytest.raises(ValueError, match=r"`num_points`.*2 `features`.*\(1, 2, 3\)"):
        layers.DeformableAttention(2, [1, 2, 3])(MAPS, QUERIES, POINTS)
    for heads, points in (2, 3), (3, 4):
        with pytest.raises(ValueError, match=rf"`locations`.*queries, {heads}, 2, {points}, 2"):
            layers.DeformableAttention(heads, points)(MAPS, **GIVEN)


def test_a_frozen_layer_has_no_trainable_weight():
    layer = layers.DeformableAttention(2, trainable=False)
    layer([keras.Input(x.shape[1:]) for x in MAPS], keras.Input((5, 3)), keras.Input((5, 2)))
    assert (len(layer.weights), layer.trainable_weights) == (8, [])
