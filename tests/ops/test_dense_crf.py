"""What is particular to the CRF: its kernels, and probabilities at the ends of their range."""

import numpy as np
import pytest
import tensorflow as tf

import detops
from tests.cases import samples
from tests.cases.calls import assert_matches_reference
from tests.cases.vectors import assert_close
from tests.cases.worked_examples import refine
from tests.ops.modes import EAGER, as_function, in_modes
from tests.references import CRFKernel, softmax
from tests.references.lattice import POWERS

SMOOTH = CRFKernel(1.0, weight=3.0)
CALL = samples.CRF["crf"]


@in_modes()
def test_impossible_pixel_counts_as_uniform(mode):
    others = [[0.2, 0.8], [0.6, 0.4]]
    got = mode.forward(refine([[0, 0], *others], 1, 3, kernel=SMOOTH))
    want = EAGER.forward(refine([[0.5, 0.5], *others], 1, 3, kernel=SMOOTH))
    assert_close(tf.nn.softmax(got), softmax(want), 1e-6)


@in_modes()
def test_certain_pixel_stays_certain(mode):
    call = refine([[1, 0], [0.2, 0.8], [0.6, 0.4]], 1, 3, kernel=SMOOTH).replace(iterations=3)
    probabilities = tf.nn.softmax(mode.forward(call)).numpy()
    assert probabilities[0, 0, 0].tolist() == [1, 0]
    assert np.isfinite(probabilities).all()


@in_modes()
def test_rows_and_columns_are_not_mixed_up(mode):
    call = refine([[0.9, 0.1], [0.45, 0.55], [0.1, 0.9]] * 2, 2, 3, kernel=SMOOTH)
    assert mode.forward(call).argmax(-1).tolist() == [[[0, 1, 1], [0, 1, 1]]]


@pytest.mark.parametrize("normalize", POWERS)
@pytest.mark.parametrize("colours", [1, 4])
def test_any_guide_image_and_normalization(colours, normalize):
    image = np.random.default_rng(0).integers(0, 256, (2, 5, 6, colours), np.uint8)
    kernels = [CRFKernel((2.3, 3.7), 71.0, 0.5, normalize)]
    assert_matches_reference(EAGER, CALL.replace(image=image, kernels=kernels))


@pytest.mark.parametrize("change", [{"iterations": 0}, {"kernels": []}], ids=str)
def test_nothing_to_do_returns_the_logits(change):
    assert_close(EAGER.forward(CALL.replace(**change)), CALL["logits"], 0)


def test_default_kernels_clean_a_noisy_mask():
    truth = np.broadcast_to(np.arange(32) >= 13, (1, 24, 32))
    image = np.where(truth[..., None], [200, 40, 40], [30, 90, 220]).astype(np.uint8)
    noisy = truth ^ (np.random.default_rng(0).random(truth.shape) < 0.1)
    logits = np.stack([~noisy, noisy], axis=-1).astype(np.float32)
    assert (noisy != truth).any()
    assert (detops.dense_crf(logits, image).numpy().argmax(-1) == truth).all()


@pytest.mark.parametrize("guided", [False, True])
def test_default_kernels_keep_a_small_object(guided):
    truth = ((np.indices((1, 96, 96))[1:] - 48) ** 2).sum(0) < 7**2
    image = np.where(truth[..., None], [110, 100, 100], [100, 100, 100]) if guided else None
    logits = 2 * np.float32(np.stack([~truth, truth], axis=-1))
    assert (detops.dense_crf(logits, image).numpy().argmax(-1) == truth).all()


def test_weights_can_be_learned():
    weight = tf.Variable(2.0)
    with tf.GradientTape() as tape:
        kernels = [detops.CRFKernel(1.5, weight=weight)]
        added = detops.dense_crf(CALL["logits"], None, kernels, iterations=1) - CALL["logits"]
    # One step is linear in the weight.
    assert_close(tape.gradient(added, weight), tf.reduce_sum(added) / weight, 1e-5)


@pytest.mark.parametrize("op", ["DetopsDenseCrf", "DetopsLatticeBuild"])
def test_each_lattice_is_built_once(op):
    # One op refines pictures, and volumes take an op for each step.
    kernels = [SMOOTH, CRFKernel(2.0, 30.0)]
    call = samples.crf(shape=(1, 3, 4) if op == "DetopsDenseCrf" else (1, 2, 3, 4))

    def builds(iterations):
        varied = call.replace(kernels=kernels, iterations=iterations)
        graph = (
            tf.function(as_function(varied), autograph=False)
            .get_concrete_function(call.tensors)
            .graph
        )
        return [node.type for node in graph.get_operations()].count(op)

    assert builds(1) == builds(5) == (1 if op == "DetopsDenseCrf" else len(kernels))


def test_a_weight_that_changes_between_eager_calls_is_read_again():
    weights = np.float32([1, 2, 3])
    kernels = [detops.CRFKernel(1.5, weight=weights)]
    before = detops.dense_crf(CALL["logits"], None, kernels, iterations=1) - CALL["logits"]
    weights *= 2
    after = detops.dense_crf(CALL["logits"], None, kernels, iterations=1) - CALL["logits"]
    assert_close(after, 2 * before, 1e-5)


def test_training_runs_the_steps_once_and_differentiates_only_what_learns():
    width = tf.Variable(2.0)

    @tf.function(autograph=False)
    def gradient(logits):
        with tf.GradientTape() as tape:
            kernels = [detops.CRFKernel(width), detops.CRFKernel(9.0)]
            refined = detops.dense_crf(logits, None, kernels, iterations=1)
        return tape.gradient(refined, width)

    ops = [x.type for x in gradient.get_concrete_function(CALL["logits"]).graph.get_operations()]
    counts = [ops.count(f"Detops{op}") for op in ("DenseCrf", "LatticeBuild", "LatticeBuildGrad")]
    assert counts == [0, 2, 1]


def test_a_function_traced_without_a_tape_has_the_same_gradients():
    def refine(logits, image, width, weight):
        kernels = [detops.CRFKernel(width, weight=weight), detops.CRFKernel(3.0, 50.0, np.eye(3))]
        return detops.dense_crf(logits, image, kernels, iterations=2) ** 2

    inputs = [tf.constant(x) for x in (CALL["logits"], CALL["image"], 1.3, [0.5, 1, 2])]
    traced = tf.function(refine, autograph=False).get_concrete_function(*inputs)
    assert "DetopsDenseCrf" in {op.type for op in traced.graph.get_operations()}
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        results = traced(*inputs), refine(*inputs)
    for got, want in zip(*(tape.gradient(x, inputs) for x in results), strict=True):
        assert_close(got, want, 1e-4)


def test_a_wrong_weight_is_named_when_the_labels_are_counted_at_run_time():
    kernels = [detops.CRFKernel(1.0), detops.CRFKernel(2.0, weight=[1.0, 2.0])]
    refine = tf.function(lambda x: detops.dense_crf(x, None, kernels), [tf.TensorSpec([None] * 4)])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"dense_crf: .*\(3,\).* is \(2,\)"):
        refine(CALL["logits"])
