import numpy as np
import pytest
import tensorflow as tf

import detops
from detops import losses
from tests.boxes.reference import random_boxes
from tests.cases.vectors import assert_close
from tests.ops.modes import in_modes
from tests.references import softmax
from tests.support.processes import run_python


def sample(batch=3, num_boxes=2, **options):
    """Targets with positives, mined negatives and ignored anchors, and predictions for them."""
    rng = np.random.default_rng(0)
    deltas, logits = rng.normal(0, 2, (2, batch, 20, 4)).astype(np.float32)
    targets = detops.multibox_target(
        random_boxes(rng, 20),
        random_boxes(rng, batch, num_boxes),
        rng.integers(0, 3, (batch, num_boxes)),
        logits,
        negative_mining_ratio=2,
        **options,
    )
    return detops.Targets(*map(np.asarray, targets)), deltas, logits


def reference(targets, deltas, logits, box_weight=1.0, huber_delta=1.0, normalize="positives"):
    terms = np.zeros(targets.labels.shape)
    for at in np.ndindex(terms.shape):
        if targets.label_weights[at]:
            terms[at] -= np.log(softmax(logits[at].astype(np.float64))[targets.labels[at]])
        if targets.box_weights[at]:
            for error in np.abs(deltas[at] - targets.boxes[at]):
                huber = (
                    error**2 / huber_delta / 2 if error < huber_delta else error - huber_delta / 2
                )
                terms[at] += box_weight * huber
    counted = targets.box_weights if normalize == "positives" else targets.label_weights
    return terms / max(counted.sum(), 1)


def loss_and_gradients(mode, targets, deltas, logits):
    def run(x):
        predictions = [x["deltas"], x["logits"]]
        with tf.GradientTape() as tape:
            tape.watch(predictions)
            loss = detops.multibox_loss([x[name] for name in targets._fields], *predictions)
        return loss, *tape.gradient(loss, predictions)

    return mode.run(run, targets._asdict() | {"deltas": deltas, "logits": logits})


@pytest.mark.parametrize(
    "options",
    [{}, {"box_weight": 2.5, "huber_delta": 1 / 9}, {"huber_delta": 0}, {"normalize": "labels"}],
    ids=str,
)
def test_equals_the_reference(options):
    want = reference(*sample(), **options)
    assert_close(detops.multibox_loss(*sample(), **options), want.sum(), 1e-6)
    assert_close(detops.multibox_loss(*sample(), per_anchor=True, **options), want, 1e-6)


def test_takes_the_targets_of_target_assign():
    targets = detops.target_assign(np.ones((1, 1, 3, 4), np.float32), [[1]], [[0, -1, -1]], [[2]])
    loss = detops.multibox_loss(targets, tf.zeros((1, 3, 4)), tf.zeros((1, 3, 2)))
    assert_close(loss, 4 * 0.5 + 2 * np.log(2), 1e-6)


def test_gradients_match_finite_differences():
    targets, *predictions = sample(batch=1)
    got, want = tf.test.compute_gradient(
        lambda deltas, logits: detops.multibox_loss(targets, deltas, logits),
        [prediction.astype(np.float64) for prediction in predictions],
        delta=1e-6,
    )
    assert_close(got, want, 1e-7)


@in_modes()
@pytest.mark.parametrize("ignore_label", [-1, 255])
def test_what_has_no_weight_has_no_effect(mode, ignore_label):
    targets, deltas, logits = sample(ignore_label=ignore_label)
    want = reference(targets, deltas, logits).sum()
    unmatched, ignored = targets.box_weights == 0, targets.labels == ignore_label
    assert ignored.any()
    deltas[unmatched], logits[ignored] = np.nan, np.inf

    loss, by_deltas, by_logits = loss_and_gradients(mode, targets, deltas, logits)
    assert_close(loss, want, 1e-6)
    assert np.isfinite([by_deltas, by_logits]).all()
    assert not by_deltas[unmatched].any()
    assert not by_logits[ignored].any()


@in_modes()
def test_nan_that_counts_reaches_the_loss_and_its_gradient(mode):
    targets, deltas, logits = sample()
    deltas[targets.box_weights > 0] = np.nan
    loss, by_deltas, _ = loss_and_gradients(mode, targets, deltas, logits)
    assert np.isnan(loss)
    assert np.isnan(by_deltas[targets.box_weights > 0]).all()


@in_modes()
@pytest.mark.parametrize("empty", [{"batch": 0}, {"num_boxes": 0}], ids=str)
def test_nothing_to_learn_gives_zeros(mode, empty):
    targets, deltas, logits = sample(**empty)
    loss, *gradients = loss_and_gradients(mode, targets, deltas, logits)
    assert loss == 0
    assert_close(gradients, np.zeros((2, *deltas.shape)), 0)


def test_negatives_still_count_without_positives():
    case = sample(num_boxes=0, minimum_negative_samples=2)
    assert reference(*case).sum() > 1
    assert_close(detops.multibox_loss(*case), reference(*case).sum(), 1e-6)


def test_replicas_with_one_positive_between_them_give_the_loss_of_the_batch():
    script = """
        import tensorflow as tf
        import detops

        cpu = tf.config.list_physical_devices("CPU")[0]
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)

        def loss():
            label = -tf.distribute.get_replica_context().replica_id_in_sync_group
            targets = detops.multibox_target([[0, 0, 1, 1]], [[[0, 0, 1, 1]]], [[label]])
            return detops.multibox_loss(targets, [[[3, 0, 0, 0]]], [[[0, 0]]])

        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        print(float(strategy.reduce("mean", strategy.run(loss), axis=None)))
    """
    assert_close(float(run_python(script, CUDA_VISIBLE_DEVICES="")), 2.5 + 2 * np.log(2), 1e-6)


def test_half_precision_predictions_are_summed_in_float32():
    targets, deltas, logits = sample()
    deltas, logits = np.full(deltas.shape, 60000, np.float16), logits.astype(np.float16)
    loss = detops.multibox_loss(targets, deltas, logits)
    assert loss.dtype == tf.float32
    assert_close(loss, reference(targets, deltas.astype(np.float32), logits).sum(), 1e-6)


def test_errors_name_the_argument_and_the_value():
    targets, deltas, logits = sample()
    with pytest.raises(ValueError, match=r"`logits`.*\(3, 4, 20\).*num_anchors = 20"):
        detops.multibox_loss(targets, deltas, logits.transpose(0, 2, 1))
    with pytest.raises(ValueError, match=r"`normalize`.*'batch'"):
        detops.multibox_loss(targets, deltas, logits, normalize="batch")
    with pytest.raises(TypeError, match=r"`targets` must be a Targets.*None"):
        detops.multibox_loss(None, deltas, logits)


# Boxes that overlap, that lie apart, and that are equal; the values are torchvision's.
TRUE_BOXES = [[0, 0, 4, 2], [0, 0, 1, 1], [1, 1, 3, 5]]
PREDICTED_BOXES = [[1, 1, 3, 5], [2, 0, 4, 4], [1, 1, 3, 5]]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("iou", [0.857143, 1.0, 0.0]),
        ("giou", [1.157143, 1.4375, 0.0]),
        ("diou", [0.954704, 1.265625, 0.0]),
        ("ciou", [0.982183, 1.267314, 0.0]),
    ],
)
def test_the_iou_losses(kind, expected):
    found = losses.iou_loss(TRUE_BOXES, PREDICTED_BOXES, kind=kind)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    padding = tf.zeros((1, 4))
    with tf.GradientTape() as tape:
        tape.watch(padding)
        loss = losses.iou_loss(padding, padding, kind=kind)
    assert np.isfinite(tape.gradient(loss, padding)).all()


def test_the_focal_loss_weighs_cross_entropy_by_the_error():
    targets, logits = np.array([1, 0, 0.7, 0.5, 0]), np.array([-1, 2, 0.3, 0, 500])
    cross_entropy = np.logaddexp(0, logits) - targets * logits
    error = np.abs(targets - 1 / (1 + np.exp(-logits)))
    np.testing.assert_allclose(losses.focal_loss(targets, logits, gamma=0), cross_entropy)
    found = losses.focal_loss(targets, logits, alpha=0.25)
    np.testing.assert_allclose(found, cross_entropy * error**2 * (0.75 - targets / 2), atol=1e-12)
    with pytest.raises(ValueError, match=r"`alpha`.*2"):
        losses.focal_loss(targets, logits, alpha=2)
