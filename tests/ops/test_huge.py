"""Counts past 2**31. These need about 14 GB and a minute: set DETOPS_TEST_HUGE=1."""

import os

import numpy as np
import pytest
import tensorflow as tf

import detops
from tests.cases.vectors import assert_close

pytestmark = [
    pytest.mark.huge,
    pytest.mark.skipif(os.environ.get("DETOPS_TEST_HUGE") != "1", reason="set DETOPS_TEST_HUGE=1"),
]


def test_convolution_of_more_samples_than_int32_counts():
    features, offsets = tf.ones((1, 1024, 1024, 256)), tf.zeros((1, 1024, 1024, 18))
    got = detops.deform_conv2d(features, offsets, tf.ones((3, 3, 256, 1)), padding=1)
    taps_on_map = np.array([2] + [3] * 1022 + [2])
    assert_close(got[0, ..., 0], 256 * np.outer(taps_on_map, taps_on_map), 0)


@pytest.mark.parametrize("pool", [detops.roi_pool, detops.roi_align, detops.psroi_pool])
def test_image_that_starts_past_int32(pool):
    features = np.zeros((2049, 1024, 1024, 1), np.float16)
    features[-1] = 7
    assert pool(features, [[2048, 500, 500, 600, 600]], 1).numpy().item() == 7


def test_lattice_of_more_vertices_than_int32_counts_is_refused():
    values, positions = tf.ones((1, 900_000_000, 1), tf.float16), tf.zeros((1, 900_000_000, 3))
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="positions"):
        detops.permutohedral_filter(values, positions)
