"""The replacements in examples/d_fine_ops.py, called as keras-hub calls them, but without it."""

import importlib

import numpy as np
import pytest
import tensorflow as tf
from scipy.optimize import linear_sum_assignment

from tests.support.processes import CHECKOUT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "examples")
    return importlib.import_module("d_fine_ops")


@pytest.mark.parametrize("truths", [0, 4, 9])
def test_assignment_of_padded_costs_is_scipys(example, truths):
    costs = np.full((9, 9), example.PADDING_COST, np.float32)
    costs[:, :truths] = np.random.default_rng(0).normal(size=(9, truths))
    queries, matches, valid = map(np.asarray, example.assignment(tf.constant(costs), 9))
    want = linear_sum_assignment(costs[:, :truths])
    np.testing.assert_array_equal([queries[valid], matches[valid]], want)
    assert matches.min() == 0  # The loss gathers with the invalid ones too.


def test_attention_reads_each_point_from_its_own_level(example):
    shapes, value = [(1, 2), (1, 1)], tf.reshape([1.0, 10.0, 100.0], (1, 3, 1, 1))
    locations = tf.reshape([[0.25, 0.5], [0.75, 0.5], [0.5, 0.5]], (1, 1, 1, 3, 2))
    weights = tf.reshape([1.0, 2.0, 3.0], (1, 1, 1, 3))
    arguments = value, tf.constant(shapes), locations, weights, [2, 1], [2, 1], shapes, 2, 1
    assert example.attention(*arguments).numpy().tolist() == [[[321]]]
    with pytest.raises(ValueError, match="discrete"):
        example.attention(*arguments, "discrete")
