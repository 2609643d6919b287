"""The detectors as they are shipped, under XLA, which Keras turns on beside a GPU."""

import itertools
import json
from typing import NamedTuple

import keras
import numpy as np
import pytest
import tensorflow as tf

from detops.models import RFCN, SSD
from detops.models.batches import pad_for_xla
from tests.models import tiny
from tests.support.processes import run_python


class Variant(NamedTuple):
    kind: type
    backbone: str
    deformable_convolution: bool
    deformable_pooling: bool  # only an R-FCN has it
    ragged: bool
    policy: str


F32, F16, BF16 = "float32", "mixed_float16", "mixed_bfloat16"
# Every pair of settings meets in some row. Each row fits, evaluates, predicts and detects.
VARIANTS = [
    Variant(RFCN, "resnet18", True, True, True, F32),
    Variant(SSD, "resnet50", False, False, False, F32),
    Variant(RFCN, "resnet50", True, False, True, F16),
    Variant(RFCN, "resnet18", False, True, False, F16),
    Variant(RFCN, "resnet50", False, True, True, BF16),
    Variant(RFCN, "resnet18", True, False, False, BF16),
    Variant(RFCN, "resnet18", False, False, True, F32),
    Variant(SSD, "resnet18", True, False, True, F16),
    Variant(SSD, "resnet18", False, False, False, BF16),
    Variant(SSD, "resnet50", True, False, False, F32),
]
# XLA rounds half precision at other points than TensorFlow's own kernels do.
TOLERANCES = {F32: 1e-3, F16: 0.02, BF16: 0.1}


def test_the_variants_hold_every_pair_of_settings():
    for first, second in itertools.combinations(Variant._fields, 2):
        met = {(getattr(v, first), getattr(v, second)) for v in VARIANTS}
        possible = set(itertools.product(*map(set, zip(*met, strict=True))))
        no_such_model = {(SSD, True)} if second == "deformable_pooling" else set()
        assert possible - met <= no_such_model, (first, second)


def detector(variant, **options):
    keras.config.set_dtype_policy(variant.policy)
    try:
        keras.utils.set_random_seed(0)
        if variant.kind is RFCN:
            options["deformable_pooling"] = variant.deformable_pooling
        model = variant.kind(
            ["a", "b"],
            image_size=tiny.SIZE,
            backbone=variant.backbone,
            weights=None,
            deformable_convolution=variant.deformable_convolution,
            score_threshold=0,
            **options,
        )
    finally:
        keras.config.set_dtype_policy(F32)
    # The last layers start near zero, where every image would give the same detections.
    last = [model.score_maps, *model.proposer.convs] if variant.kind is RFCN else model.head.convs
    for layer in last:
        layer.kernel.assign(layer.kernel * 5)
    return model


def results(model, batch, jit_compile, methods):
    """What each method gives, and the step that `fit` takes. The model is left as it was."""
    optimizer = keras.optimizers.SGD(1.0)
    if model.compute_dtype == "float16":  # Keras's first scale overflows, and skips the step.
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=64.0)
    model.compile(optimizer, jit_compile=jit_compile)
    assert model.jit_compile is jit_compile
    batches, weights = tf.data.Dataset.from_tensors(batch), model.get_weights()
    detect = tf.function(model.detect, jit_compile=True) if jit_compile else model.detect
    calls = {
        "evaluate": lambda: model.evaluate(batches, verbose=0),
        "predict": lambda: model.predict(batches, verbose=0),
        "detect": lambda: tf.nest.map_structure(np.asarray, detect(batch["images"])),
        "fit": lambda: model.fit(batches, shuffle=False, verbose=0).history["loss"],
    }
    found = {name: calls[name]() for name in methods}
    found["step"] = tiny.flat(model.get_weights()) - tiny.flat(weights)
    model.set_weights(weights)
    return found


def distance(got, want):
    """From each image's ten best detections to the nearest ones, since near ties may swap."""
    distances = []
    for image, row in itertools.product(range(2), range(10)):
        alike = got["labels"][image] == want["labels"][image, row]
        moved = np.abs(got["boxes"][image] - want["boxes"][image, row]).max(1) / min(tiny.SIZE)
        rescored = np.abs(got["scores"][image] / want["scores"][image, row] - 1)
        distances.append((moved + rescored)[alike].min(initial=1))
    return np.median(distances)


def name_of(variant):
    options = [name for name in Variant._fields if getattr(variant, name) is True]
    return "-".join([variant.kind.__name__, variant.backbone, *options, variant.policy])


@pytest.mark.sweep
@pytest.mark.parametrize("variant", VARIANTS, ids=name_of)
def test_xla_gives_what_the_plain_graph_does(variant):
    assert_same_under_xla(detector(variant), variant, ["evaluate", "predict", "detect", "fit"])


@pytest.mark.parametrize(("row", "method"), [(0, "predict"), (8, "detect")], ids=["RFCN", "SSD"])
def test_xla_gives_what_the_plain_graph_does_at_a_small_size(row, method, monkeypatch):
    """The test of changing box counts has `evaluate`."""
    tiny.shrink_named_resnets(monkeypatch)
    model = detector(VARIANTS[row], head_width=16, anchor_sizes=[(12, 12), (24, 24)])
    assert_same_under_xla(model, VARIANTS[row], [method, "fit"])


def assert_same_under_xla(model, variant, methods):
    # With few boxes, one ReLU that half precision rounds across zero holds much of the gradient.
    batch = tiny.batch([9, 6], ragged=variant.ragged)
    want, got = (results(model, batch, jit_compile, methods) for jit_compile in (False, True))
    tolerance = TOLERANCES[variant.policy]
    for name in want.keys() & {"evaluate", "fit", "step"}:
        error = np.linalg.norm(np.subtract(got[name], want[name])) / np.linalg.norm(want[name])
        assert error < tolerance, name
    for name in want.keys() & {"predict", "detect"}:
        swapped = {key: rows[::-1] for key, rows in got[name].items()}
        assert distance(got[name], want[name]) < tolerance / 2 < distance(swapped, want[name]), name


def small_ssd():
    return SSD(["a", "b"], image_size=tiny.SIZE, backbone=tiny.plain_backbone(), head_width=4)


def evaluate_changing_counts(ragged, steps_per_execution):
    batches = [tiny.batch([count, count // 2], ragged) for count in (0, 1, 2, 5, 9, 17, 31, 32)]
    rows = tf.RaggedTensorSpec if ragged else tf.TensorSpec
    options = {"ragged_rank": 1} if ragged else {}
    truth = {
        "boxes": rows((2, None, 4), tf.float32, **options),
        "labels": rows((2, None), tf.int32, **options),
    }
    spec = {"images": tf.TensorSpec((2, *tiny.SIZE, 3)), "bounding_boxes": truth}
    model = small_ssd()
    model.compile("sgd", jit_compile=True, steps_per_execution=steps_per_execution)
    loss = model.evaluate(tf.data.Dataset.from_generator(lambda: batches, output_signature=spec))
    np.testing.assert_allclose(loss, np.mean([model.compute_loss(x) for x in batches]), 1e-5)


def test_changing_box_counts_do_not_compile_again(tmp_path):
    script = f"""
        from pathlib import Path
        from tests.models.test_xla import evaluate_changing_counts

        compilations = []
        for ragged, steps_per_execution in (False, 1), (True, 1), (True, 2):
            evaluate_changing_counts(ragged, steps_per_execution)
            compilations.append(len(list(Path({str(tmp_path)!r}).glob("*before_optimizations.txt"))))
        print(compilations)
    """
    flags = f"--xla_dump_to={tmp_path} --xla_backend_optimization_level=0"
    assert json.loads(run_python(script, XLA_FLAGS=flags)) == [1, 2, 3]


@pytest.mark.parametrize("jit_compile", [False, True])
def test_ragged_boxes_and_labels_must_agree(jit_compile):
    model, batch = small_ssd(), tiny.batch([2, 1], ragged=True)
    batch["bounding_boxes"]["labels"] = tf.ragged.constant([[0], [1, 1]])
    model.compile("sgd", jit_compile=jit_compile)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="same number of rows"):
        model.test_on_batch(batch)


def test_a_compiled_step_of_the_users_own_takes_ragged_boxes():
    model, batch = small_ssd(), tiny.batch([2, 1], ragged=True)
    compiled = tf.function(model.compute_loss, jit_compile=True)
    np.testing.assert_allclose(compiled(batch), model.compute_loss(batch), 1e-5)
    batch["bounding_boxes"]["labels"] = batch["bounding_boxes"]["labels"].to_tensor(-1)
    with pytest.raises(ValueError, match="only one is ragged"):
        compiled(batch)


def test_padding_keeps_every_entry_of_a_batch():
    boxes = tf.ragged.constant([[[0.0, 0, 9, 9]] * 33, []])
    truth = {"boxes": boxes, "labels": boxes[..., :1].merge_dims(1, 2), "areas": tf.ones((2, 33))}
    _, padded = pad_for_xla((tf.zeros(2), truth))
    shapes = {name: tuple(rows.shape) for name, rows in padded.items()}
    assert shapes == {"boxes": (2, 64, 4), "labels": (2, 64), "areas": (2, 64)}
    assert (padded["labels"].numpy() >= 0).sum(1).tolist() == [33, 0]
    with pytest.raises(tf.errors.InvalidArgumentError):
        pad_for_xla((tf.zeros(1), truth | {"boxes": tf.ragged.constant([[[0.0] * 3, [1.0] * 5]])}))
