import json
import sys
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from detops import data, models, training
from detops.models import RFCN, SSD, ResNet
from detops.models.heads import plan_levels
from tests.models import tiny

VARIANTS = {
    "ssd": lambda dataset: tiny.detector(SSD, dataset),
    "plain rfcn": lambda dataset: tiny.detector(RFCN, dataset, deformable_pooling=False),
    "deformable rfcn": lambda dataset: tiny.detector(
        RFCN, dataset, backbone=ResNet(10, stages=3, width=8, deformable=True)
    ),
}


@pytest.fixture(scope="module")
def batch(shapes):
    return next(iter(data.batches(shapes, tiny.SIZE, 9)))


@pytest.fixture(
    scope="module",
    params=["ssd", pytest.param("plain rfcn", marks=pytest.mark.sweep), "deformable rfcn"],
)
def overfitted(request, shapes):
    keras.utils.set_random_seed(0)
    model = VARIANTS[request.param](shapes)
    model.compile(training.Recipe(learning_rate=5e-3).optimizer(200))
    model.fit(data.batches(shapes, tiny.SIZE, 9).cache().repeat(200), shuffle=False, verbose=0)
    return model


def test_fit_learns_the_training_images(overfitted, shapes):
    scores = training.evaluate(overfitted, shapes)
    assert scores["map50"] > 0.95
    assert scores["map"] > 0.7
    # They start at zero, so any other value was learned.
    offsets = [weight for weight in overfitted.weights if "offset" in weight.path]
    assert bool(offsets) == getattr(overfitted, "deformable_pooling", False)
    assert all(np.any(weight.numpy()) for weight in offsets)


def test_a_saved_model_detects_the_same_without_a_download(
    overfitted, batch, tmp_path, monkeypatch
):
    overfitted.save(tmp_path / "model.keras")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert loaded.class_names == ("circle", "star", "triangle")
    assert loaded.anchor_sizes == overfitted.anchor_sizes

    found, expected = loaded.predict(batch["images"], verbose=0), overfitted(batch)
    assert found["boxes"].shape == (9, 100, 4)
    assert found["labels"].dtype == found["counts"].dtype == np.int32
    np.testing.assert_array_equal((found["labels"] >= 0).sum(axis=1), found["counts"])
    for name, rows in expected.items():
        np.testing.assert_allclose(found[name], rows, atol=1e-3)


def test_an_empty_batch_has_no_detections_and_no_loss(overfitted, batch):
    nothing = tf.nest.map_structure(lambda rows: rows[:0], batch)
    assert overfitted.detect(nothing["images"])["boxes"].shape == (0, 100, 4)
    assert overfitted.compute_loss(nothing) == 0


def test_every_form_of_a_batch_has_the_same_loss(overfitted, batch):
    images, (boxes, labels) = batch["images"], batch["bounding_boxes"].values()
    real = labels >= 0
    forms = [
        {
            "boxes": tf.ragged.boolean_mask(boxes, real),
            "labels": tf.ragged.boolean_mask(labels, real),
        },
        # What Keras's augmentation layers make of padding and of labels.
        {
            "boxes": tf.where(real[..., None], boxes, [5, 5, 30, 30]),
            "labels": tf.cast(labels, "float32"),
        },
    ]
    expected = overfitted.compute_loss(batch)
    for truth in forms:
        np.testing.assert_allclose(overfitted.compute_loss(images, truth), expected, rtol=1e-5)


def test_images_without_objects_teach_the_background(overfitted, batch):
    truth = {"boxes": tf.zeros((9, 0, 4)), "labels": tf.zeros((9, 0), tf.int32)}
    assert overfitted.compute_loss(batch) < overfitted.compute_loss(batch["images"], truth) < np.inf


def test_only_the_hardest_regions_count(shapes, batch):
    model = tiny.detector(RFCN, shapes)
    losses = []
    for model.hard_examples in (1, 2, 3, 24):
        losses.append(float(model.compute_loss(batch)))
    gains = np.diff(losses)
    assert gains[0] > gains[1] > 0
    assert gains[2] > 0


def test_the_stored_config_keeps_its_form(tmp_path):
    backbone = ResNet(10, stages=2, width=2, name="net")
    model = RFCN(["é"], image_size=32, anchor_sizes=[(8, 9)], backbone=backbone, name="mine")
    model.save(tmp_path / "model.keras")
    stored = json.loads(zipfile.ZipFile(tmp_path / "model.keras").read("config.json"))
    assert stored["registered_name"] == "detops>RFCN"
    backbone = stored["config"].pop("backbone")
    assert backbone["registered_name"] == "detops>ResNet"
    assert backbone["config"] == {
        "name": "net",
        "trainable": True,
        "dtype": "float32",
        "sublayers": {},
        "depth": 10,
        "stages": 2,
        "width": 2,
        "frozen_stages": 0,
        "deformable": False,
    }
    assert stored["config"] == {
        "name": "mine",
        "class_names": ["é"],
        "image_size": [32, 32],
        "anchor_sizes": [[8, 9]],
        "head_width": 128,
        "max_detections": 100,
        "score_threshold": 0.01,
        "iou_threshold": 0.5,
        "voting_threshold": 0.7,
        "class_thresholds": None,
        "training_images": None,
        "trainable": True,
        "dtype": "float32",
        "sublayers": {},
        "deformable_pooling": True,
        "grid_size": 5,
        "num_proposals": 200,
        "hard_examples": 96,
    }


def test_mixed_precision_keeps_boxes_in_float32(shapes, batch):
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        model = VARIANTS["deformable rfcn"](shapes)
    finally:
        keras.config.set_dtype_policy("float32")
    assert model.detect(batch["images"])["boxes"].dtype == tf.float32
    assert np.isfinite(model.compute_loss(batch))


def test_anchors_go_to_the_map_that_suits_them():
    sizes = [(10, 10), (47, 47), (48, 48), (50, 200), (500, 500)]
    levels = plan_levels((240, 320), [(30, 40), (15, 20), (8, 10)], sizes)
    assert [level.stride for level in levels] == [(8, 8), (16, 16), (32, 32)]
    assert [list(level.anchor_sizes) for level in levels] == [sizes[:2], sizes[2:3], sizes[3:]]
    assert plan_levels((224, 224), [(16, 16)], sizes)[0].stride == (14, 14)


@pytest.mark.parametrize("kind", [SSD, RFCN])
def test_large_objects_get_the_last_stage_and_leave_no_weight_unused(kind):
    model = kind(["a"], image_size=32, anchor_sizes=[(150, 150)], weights=None)
    assert model.backbone.stages == 4
    truth = {"boxes": [[[2, 2, 30, 30]]], "labels": [[0]]}
    with tf.GradientTape() as tape:
        loss = model.compute_loss(tf.ones((1, 32, 32, 3)), truth)
    assert all(gradient is not None for gradient in tape.gradient(loss, model.trainable_weights))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_names": "cat"}, "`class_names`.*'cat'"),
        ({"class_names": ["a", "a"]}, "`class_names`"),
        ({"class_names": []}, "`class_names`"),
        ({"image_size": 0}, "`image_size`"),
        ({"anchor_sizes": [16, 32]}, r"`anchor_sizes`.*\[16, 32\]"),
        ({"anchor_sizes": [(8, 0)]}, "`anchor_sizes`"),
        ({"score_threshold": 2}, "`score_threshold`.*2"),
        ({"backbone": "vgg"}, "`backbone`.*'vgg'"),
        ({"backbone": len}, "`backbone` must be a name"),
        ({"backbone": keras.layers.Flatten()}, "`backbone` must return maps"),
        ({"backbone": keras.layers.Identity(), "deformable_convolution": True}, "by name"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        models.SSD(**{"class_names": ["a"], "image_size": 32, **options})


def test_bad_batches_are_named(shapes, batch):
    model = tiny.detector(SSD, shapes)
    with pytest.raises(ValueError, match=r"`images`.*48, 64, 3.*\(1, 64, 48, 3\)"):
        model.detect(tf.zeros((1, 64, 48, 3)))
    with pytest.raises(ValueError, match=r"A batch must be.*classes"):
        model.compute_loss(batch["images"], {"boxes": [], "classes": []})
    with pytest.raises(ValueError, match="sample_weight"):
        model.compute_loss(batch, sample_weight=tf.ones(9))
