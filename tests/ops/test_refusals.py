"""Bad input gives an error that says what is wrong, in every mode."""

import numpy as np
import pytest
import tensorflow as tf

import detops
from tests.cases import bad_calls, samples, worked_examples
from tests.cases.calls import Call
from tests.cases.samples import each
from tests.cases.vectors import assert_close
from tests.ops.modes import COMPILED, EAGER, GRAPH, as_function, in_modes

pytestmark = pytest.mark.usefixtures("on_cpu")


@in_modes()
@each(bad_calls.BAD_COUNTS | bad_calls.BAD_VALUES, "bad")
@pytest.mark.sweep(but_every=4)
def test_bad_value(mode, bad):
    with pytest.raises(tf.errors.InvalidArgumentError, match=bad.message):
        mode.forward(bad.call)


@each(
    bad_calls.BAD_SHAPES | bad_calls.BAD_COMBINATIONS | bad_calls.BAD_ATTRIBUTES, "call, argument"
)
def test_bad_shape_or_attribute_is_found_before_running(call, argument):
    function = as_function(call)
    for attempt in function, tf.function(function, autograph=False).get_concrete_function:
        with pytest.raises((ValueError, TypeError), match=argument):
            attempt({name: tf.constant(array) for name, array in call.tensors.items()})


@in_modes(GRAPH, COMPILED)
@each(bad_calls.BAD_SHAPES, "call, argument")
@pytest.mark.sweep(but_every=3)
def test_bad_shape_is_found_at_run_time(mode, call, argument):
    # Ranks are known when tracing, and XLA infers shapes again before it compiles.
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError), match=argument):
        mode.forward(call)


@each(samples.DIFFERENTIABLE | samples.CRF)
def test_integer_features_are_refused(call):
    with pytest.raises(TypeError, match="int32"):
        EAGER.forward(call.astype(np.int32))


@pytest.mark.parametrize(
    ("features", "error", "words"),
    [
        (np.ones((1, 4, 4, 1), np.float32), TypeError, "list of maps"),
        ([], ValueError, "it has 0"),
        ([np.ones((1, 4, 4, 1), np.float32)] * 9, ValueError, "limit of 8"),
        ([np.ones((1, 4, 4, 1), x) for x in (np.float32, np.float16)], TypeError, "one type"),
    ],
    ids=["one_map", "no_maps", "nine_maps", "mixed_types"],
)
def test_what_is_no_pyramid(features, error, words):
    scales = [0.5**level for level in range(len(features))]
    with pytest.raises(error, match=f"`features`.*{words}"):
        detops.multilevel_roi_align(features, [[0, 0, 0, 3, 3]], 2, spatial_scales=scales)


@pytest.mark.parametrize("argument", ["level_shapes", "points_per_level"])
def test_sizes_of_attention_must_be_known_when_tracing(argument):
    call = samples.ATTENTION["uneven_attention"]
    with pytest.raises(TypeError, match=f"`{argument}` must be known"):
        GRAPH.forward(call.replace(**{argument: np.array(call[argument])}))


@in_modes(GRAPH, COMPILED)
@pytest.mark.parametrize(
    "name",
    [
        *("values_with_a_spare_cell", "levels_and_points_swapped", "weights_alone_swapped"),
        "rotated_rois_without_images",
    ],
)
def test_sizes_that_only_python_checks_are_checked_at_run_time(mode, name):
    call, argument = bad_calls.BAD_COMBINATIONS[name]
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError), match=argument):
        mode.forward(call)


@pytest.mark.parametrize(
    ("limit", "function", "shapes"),
    [
        ("8192", detops.linear_assignment, [(1, 8193, 8193)]),
        (
            r"2\^24",
            lambda values, *points: detops.deformable_attention(values, [(4097, 4096)], *points),
            [(1, 4097 * 4096, 1, 1), (1, 1, 1, 1, 1, 2), (1, 1, 1, 1, 1)],
        ),
    ],
    ids=["assignment", "attention"],
)
def test_limits_on_sizes_are_found_when_tracing(limit, function, shapes):
    with pytest.raises(ValueError, match=f"limit of {limit}"):
        tf.function(function, autograph=False).get_concrete_function(*map(tf.TensorSpec, shapes))


@in_modes()
def test_positions_past_the_key_range_are_refused(mode):
    y, x = np.indices((96, 96)) / 20
    shade = np.random.default_rng(0).random((96, 96))
    positions = np.stack([y, x, shade / 1e-10], axis=-1)[None].astype(np.float32)
    call = Call("permutohedral_filter", values=np.ones_like(positions), positions=positions)
    with pytest.raises(tf.errors.InvalidArgumentError, match=str(bad_calls.POSITION_LIMIT)):
        mode.forward(call)


@in_modes()
def test_vast_adaptive_roi_is_answered_or_refused(mode):
    call = worked_examples.align([0, 0, 0, 1e5, 1e5], sampling_ratio=0)
    try:
        got = mode.forward(call)
    except tf.errors.InvalidArgumentError as error:
        assert "rois" in error.message
    else:
        # Of the first bin's 50000 x 50000 samples, 25 are on the map or within a cell of it.
        on_map = worked_examples.RAMP[0][np.ix_([0, 1, 2, 3, 3], [0, 1, 2, 3, 3])].sum()
        assert_close(got.ravel() * 50000.0**2, [on_map, 0, 0, 0], 1e-5)


@in_modes()
@pytest.mark.parametrize("label", [2**40, 0.5])
def test_nms_refuses_a_label_that_int32_cannot_hold(mode, label):
    call = samples.SELECTION["class_nms"]
    labels = np.where(call["labels"] == 1, np.array(label), call["labels"])
    with pytest.raises((tf.errors.InvalidArgumentError, ValueError), match="`labels`"):
        mode.forward(call.replace(labels=labels))


def test_a_pyramid_that_starts_with_its_coarsest_map_is_refused():
    maps = [tf.zeros((1, side, side, 1)) for side in (8, 16)]
    with pytest.raises(ValueError, match=r"finest map first.*\(8, 8\), \(16, 16\)"):
        detops.multilevel_roi_align(maps, [[0, 0, 0, 9, 9]], 2, spatial_scales=[1 / 4, 1 / 8])
