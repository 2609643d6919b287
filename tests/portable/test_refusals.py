"""A portable graph refuses what the kernels refuse, and says why."""

import re

import numpy as np
import pytest
import tensorflow as tf

from detops._library import raw_op
from detops.portable import run_fallback
from tests.cases import bad_calls, samples, worked_examples
from tests.cases.vectors import assert_close
from tests.ops import modes as native
from tests.portable.modes import DYNAMIC, each_graph, rewritten


def refusal(call):
    """The assertion's own words, without the traceback that TensorFlow puts round them."""
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        DYNAMIC.forward(call)
    _, found, rest = caught.value.message.partition("assertion failed: [")
    assert found, caught.value.message
    return rest.partition("]\n")[0]


@each_graph(bad_calls.BAD_VALUES | bad_calls.BAD_COUNTS, "bad", lambda bad: bad.call)
def test_bad_value(bad):
    assert re.search(bad.message, refusal(bad.call))


def test_level_that_does_not_fit_in_the_values():
    tensors = {
        "values": np.ones((1, 6, 1, 1), np.float32),
        "levels": np.int64([[0, 1, 2], [2, 2, 2]]),
        "locations": np.full((1, 1, 1, 2, 2), 0.5, np.float32),
        "weights": np.ones((1, 1, 1, 2), np.float32),
    }
    assert run_fallback("DeformableAttention", **tf.nest.map_structure(tf.constant, tensors)) == 2
    for level in (3, 2, 2), (-1, 2, 2), (2, -2, -2), (0, 2**32, 2**32), (2**63 - 1, 1, 1):
        tensors["levels"][1] = level
        with pytest.raises(tf.errors.InvalidArgumentError, match="`levels` row 1"):
            run_fallback("DeformableAttention", **tf.nest.map_structure(tf.constant, tensors))


def test_costs_past_the_limit():
    costs = np.zeros((0, 8193, 8193), np.float32)
    call = samples.SELECTION["least_cost"].replace(costs=costs, counts=np.int32([]))
    assert "past the limit of 8192" in refusal(call)


def test_ragged_rows_of_other_lengths():
    def check(tensors):
        return raw_op("CheckRowLengths", **tensors, argument="boxes", other_argument="labels")

    equal = {"values": np.float32([7]), "lengths": np.int64([1, 2])}
    equal["other_lengths"] = equal["lengths"]
    run = rewritten(check, {name: tf.TensorSpec(x.shape, x.dtype) for name, x in equal.items()})
    assert run(equal) == [7]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"`labels`.*image 1 has 2 and 0"):
        run(equal | {"other_lengths": np.int64([1, 0])})


def test_bad_roi_of_a_batch_names_its_image():
    rois = np.ones((2, 3, 4), np.float32)
    rois[1, 2, 0] = np.nan
    assert refusal(samples.POOLING["roi_align"].replace(rois=rois)) == (
        "roi_align: `rois` row 2 of image 1 must be finite, but its box is [nan 1 1 1]."
    )


# Tracing finds the others, before any op is replaced.
FOUND_EARLIER = ("features_of_rank_3", "rois_of_4_columns")
BAD_SHAPES = {name: x for name, x in bad_calls.BAD_SHAPES.items() if name not in FOUND_EARLIER}


@each_graph(BAD_SHAPES, "call, argument", lambda entry: entry[0])
def test_bad_shape_is_found_at_run_time(call, argument):
    assert argument in refusal(call)


def test_rois_of_another_batch():
    call = samples.POOLING["roi_align"].replace(rois=np.ones((3, 1, 4), np.float32))
    assert "`rois` must have shape [2 1 4], but it has [3 1 4]" in refusal(call)


def test_vast_adaptive_roi_is_answered_up_to_the_limit():
    got = DYNAMIC.forward(worked_examples.align([0, 0, 0, 1e5, 1e5], sampling_ratio=0))
    on_map = worked_examples.RAMP[0][np.ix_([0, 1, 2, 3, 3], [0, 1, 2, 3, 3])].sum()
    assert_close(got.ravel() * 50000.0**2, [on_map, 0, 0, 0], 1e-5)
    assert "65536" in refusal(worked_examples.align([0, 0, 0, 1e6, 3], sampling_ratio=0))


@pytest.mark.parametrize(
    ("sample", "limit"), [("multilevel_align", 65536), ("rotated_align", 1024)]
)
def test_roi_past_the_limit_of_samples_is_named_by_its_own_row(sample, limit):
    message = refusal(samples.POOLING[sample].with_entry("rois", (3, 4), 1e9))
    assert re.search(rf"`rois` row 3, .*1e\+09.* limit of {limit} samples", message)


@each_graph(samples.POOLING)
def test_runaway_corners_give_what_the_kernels_give(call):
    corners = [[-1e38, -1e38, 3e38, 3e38], [3e38, 0, -3e38, 2], [1e9, 1e9, 2e9, 2e9]]
    call = call.with_entry("rois", np.s_[:3, 1:5], corners)
    try:
        want = native.EAGER.forward(call)
    except tf.errors.InvalidArgumentError:
        assert "past the limit" in refusal(call)
    else:
        assert_close(DYNAMIC.forward(call), want, 1e-5)


def test_gradient_has_no_form():
    call = samples.POOLING["roi_align"]

    def saliency(tensors):
        return tf.gradients(native.as_function(call)(tensors), tensors["features"])

    specs = {name: tf.TensorSpec(array.shape) for name, array in call.tensors.items()}
    with pytest.raises(ValueError, match=r'DetopsRoiSampleGrad.*ops="native"'):
        rewritten(saliency, specs)
