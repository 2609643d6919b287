"""First and second derivatives, against finite differences in float64."""

import numpy as np
import pytest
import tensorflow as tf

from detops.ops import deform_conv
from tests.cases import checks, samples, worked_examples
from tests.cases.samples import each
from tests.cases.vectors import assert_close
from tests.ops.modes import COMPILED, EAGER, GRAPH, as_function, differentiable, in_modes


@each(samples.DIFFERENTIABLE | samples.CRF)
def test_gradients_match_finite_differences(call):
    checks.assert_gradients_match_finite_differences(EAGER, call)


def _penalty(call, tensors, name):
    """A gradient penalty on one argument, for a loss that is not linear in the output."""
    with tf.GradientTape() as tape:
        tape.watch(tensors[name])
        loss = tf.reduce_sum(tf.sin(as_function(call)(tensors)))
    return tf.reduce_sum(tape.gradient(loss, tensors[name]) ** 2)


def _assert_second_order_is_right(mode, call, inner, outer):
    def backward(tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors[outer])
            penalty = _penalty(call, tensors, inner)
        return tape.gradient(penalty, tensors[outer], unconnected_gradients="zero")

    def penalty(moved):
        return EAGER.run(lambda tensors: _penalty(call, tensors, inner), moved.tensors)

    call = checks.in_float64(call)
    direction, want = checks.finite_difference(penalty, call, outer)
    assert_close(np.vdot(mode.run(backward, call.tensors), direction), want, 1e-5)


@in_modes()
@each(samples.POOLING | samples.FILTERING)
@pytest.mark.sweep(but_every=2)
def test_second_order_to_the_features(mode, call):
    _assert_second_order_is_right(mode, call, checks.signal(call), checks.signal(call))


@pytest.mark.parametrize(
    ("mode", "inner", "outer"),
    [
        (GRAPH, "features", "offsets"),
        *((EAGER, "features", outer) for outer in ("mask", "kernel")),
        *((EAGER, "kernel", outer) for outer in ("features", "offsets", "mask")),
        *(pytest.param(GRAPH, "features", x, marks=pytest.mark.sweep) for x in ("mask", "kernel")),
        pytest.param(COMPILED, "features", "kernel", marks=pytest.mark.sweep),
    ],
    ids=lambda x: getattr(x, "name", x),
)
def test_second_order_through_a_convolution_in_pieces(mode, inner, outer, monkeypatch):
    call = samples.CONVOLUTION["masked_conv"]
    monkeypatch.setattr(deform_conv, "SCRATCH_BYTES", 8192)
    _assert_second_order_is_right(mode, call, inner, outer)
    with pytest.raises(NotImplementedError, match="second-order"):
        _assert_second_order_is_right(mode, call, "offsets", outer)


@pytest.mark.parametrize(
    ("call", "inner", "outer"),
    [
        pytest.param(call, inner, outer, id=f"{sample}-{inner}-{outer}")
        for sample in ("deformable_pool", "masked_conv", "symmetric_filter", "crf")
        for call in [samples.ALL[sample]]
        for inner in differentiable(call)
        for outer in differentiable(call)
    ],
)
def test_second_order_is_right_or_refused(call, inner, outer):
    try:
        _assert_second_order_is_right(EAGER, call, inner, outer)
    except (LookupError, NotImplementedError) as error:
        assert "second" in str(error).lower()


@pytest.mark.parametrize("known_shapes", [True, False])
def test_one_op_for_both_gradients_keeps_their_second_orders_apart(known_shapes):
    call = samples.POOLING["deformable_pool"]
    names = ("features", "offsets")
    specs = [tf.TensorSpec(call[x].shape if known_shapes else [None] * 4) for x in names]

    def curvature(inner):
        @tf.function(input_signature=specs, autograph=False)
        def run(features, offsets):
            pooled = as_function(call)({"features": features, "offsets": offsets})
            slopes = tf.gradients(pooled**2, [features, offsets])
            return tf.gradients(slopes[names.index(inner)] ** 2, features)[0]

        return run(call["features"], call["offsets"])

    features = tf.constant(call["features"])
    with tf.GradientTape() as outer:
        outer.watch(features)
        with tf.GradientTape() as tape:
            tape.watch(features)
            squares = as_function(call)({"features": features}) ** 2
        penalty = tape.gradient(squares, features) ** 2
    assert_close(curvature("features"), outer.gradient(penalty, features), 1e-5)
    with pytest.raises(NotImplementedError, match="second-order"):
        curvature("offsets")


@in_modes(EAGER, GRAPH)
def test_second_order_keeps_the_levels_apart(mode):
    _assert_second_order_is_right(mode, samples.POOLING["multilevel_align"], "level2", "level2")
    _assert_second_order_is_right(mode, samples.POOLING["multilevel_align"], "level1", "level0")


@pytest.mark.parametrize("inner", ["values", "locations", "weights"])
def test_second_order_of_attention_is_refused(inner):
    with pytest.raises(NotImplementedError, match=r"second-order.*deformable_attention"):
        _assert_second_order_is_right(EAGER, samples.ATTENTION["attention"], inner, "values")


@pytest.mark.parametrize(
    ("sample", "argument"),
    [("soft_nms", "scores"), ("soft_nms", "boxes"), ("rotated_iou", "boxes1")],
)
def test_decayed_scores_and_overlaps_have_no_gradient(sample, argument):
    call = samples.SELECTION[sample]
    source = tf.constant(call[argument])
    with tf.GradientTape() as tape:
        tape.watch(source)
        outputs = tf.nest.flatten(as_function(call)({argument: source}))
    assert tape.gradient([x for x in outputs if x.dtype.is_floating], source) is None


@each(samples.POOLING | {"mining": samples.SELECTION["mining"]})
def test_boxes_have_no_gradient(call):
    tensors = {name: tf.constant(array) for name, array in call.tensors.items()}
    boxes = tensors["rois" if "rois" in tensors else "boxes"]
    with tf.GradientTape() as tape:
        tape.watch(boxes)
        output = tf.nest.flatten(as_function(call)(tensors))[0]
    assert tape.gradient(output, boxes) is None


@in_modes()
def test_max_pool_gradient_goes_to_the_first_maximum(mode):
    call = worked_examples.pool(worked_examples.WHOLE_RAMP)
    upstream = np.ones((1, 2, 2, 1), np.float32)
    for features, cells in (
        (call["features"], [5, 7, 13, 15]),
        (0 * call["features"], [0, 2, 8, 10]),
    ):
        gradient = mode.gradients(call.replace(features=features), upstream)["features"]
        assert_close(gradient.ravel(), np.isin(range(16), cells), 0)


@in_modes(EAGER, COMPILED)
def test_filter_gradient_is_the_transposed_filter(mode):
    call = worked_examples.TWO_POINTS.replace(values=np.ones((1, 2, 1), np.float32))
    gradient = mode.gradients(call, worked_examples.floats([1, 0], 1, 2, 1))["values"]
    assert_close(gradient.ravel(), [0.900, 0.515], 1e-3)
