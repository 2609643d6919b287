"""The detectors keep their weights and settings, and ignore no argument."""

import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from detops.models import RFCN, SSD, MobileNetV3, ResNet
from tests.models import tiny

RELEASE = Path(__file__).parent / "fixtures/0.1"
BATCH = tiny.batch([2, 1])


def small(kind=RFCN, backbone=None, **options):
    backbone = backbone or ResNet(10, stages=3, width=2, dtype=options.get("dtype"))
    options |= {"grid_size": 2, "num_proposals": 8} if kind is RFCN else {}
    sizes = {"image_size": tiny.SIZE, "anchor_sizes": [(12, 12), (48, 48)], "head_width": 4}
    return kind(["a", "b"], backbone=backbone, **sizes, **options)


def scrambled(model):
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.1, weight.shape) for weight in model.weights])
    return model


def settings(model):
    return [(layer.trainable, layer.dtype_policy.name) for layer in model._flatten_layers()]


def through_file(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def by_checkpoint(model, fresh, folder):
    path = tf.train.Checkpoint(model=model).save(folder / "checkpoint")
    tf.train.Checkpoint(model=fresh).restore(path).assert_consumed()


def by_weights_file(model, fresh, folder):
    model.save_weights(folder / "model.weights.h5")
    fresh.load_weights(folder / "model.weights.h5")


def by_backup(model, fresh, folder):
    for one in (model, fresh):
        one.compile("sgd")
        one.optimizer.build(one.trainable_weights)
    backup, restore = (keras.callbacks.BackupAndRestore(folder / "backup") for _ in range(2))
    backup.set_model(model), backup.on_epoch_end(0)
    restore.set_model(fresh), restore.on_train_begin()


@pytest.mark.parametrize("restore", [by_checkpoint, by_weights_file, by_backup])
@pytest.mark.parametrize(
    "make", [small, lambda: small(SSD, tiny.plain_backbone()), lambda: MobileNetV3(stages=2)]
)
@pytest.mark.sweep(but_every=4)
def test_every_weight_comes_back(make, restore, tmp_path):
    model, fresh = scrambled(make()), make()
    if restore is by_backup and isinstance(model, MobileNetV3):
        model, fresh = (small(SSD, backbone) for backbone in (model, fresh))
    restore(model, fresh, tmp_path)
    np.testing.assert_array_equal(tiny.flat(fresh.get_weights()), tiny.flat(model.get_weights()))


@pytest.mark.parametrize("way", ["file", "pickle", "clone"])
def test_every_setting_comes_back(way, tmp_path):
    backbone = ResNet(10, stages=3, width=2, frozen_stages=2, dtype="mixed_bfloat16")
    model = scrambled(
        small(backbone=backbone, dtype="mixed_bfloat16", class_thresholds=[0.25, 0.5])
    )
    assert {policy for _, policy in settings(model)} == {"mixed_bfloat16"}
    backbone.blocks[1].trainable, backbone.blocks[2].convs[0].trainable = True, False
    model.pyramid.trainable, model.hidden.dtype_policy, model.max_detections = False, "float32", 7

    copy = {
        "file": lambda: through_file(model, tmp_path),
        "pickle": lambda: pickle.loads(pickle.dumps(model)),
        "clone": lambda: keras.models.clone_model(model),
    }[way]()
    assert settings(copy) == settings(model)
    assert (copy.max_detections, copy.class_thresholds) == (7, (0.25, 0.5))
    assert len(copy.trainable_weights) == len(model.trainable_weights)
    if way != "clone":
        np.testing.assert_array_equal(tiny.flat(copy.get_weights()), tiny.flat(model.get_weights()))


def test_a_frozen_backbone_stays_as_it_is(tmp_path):
    model = small(backbone=ResNet(10, stages=3, width=2, trainable=False))
    model.compile("adam")
    before = tiny.flat(model.backbone.get_weights()), tiny.flat(model.pyramid.get_weights())
    model.train_on_batch(BATCH)
    np.testing.assert_array_equal(tiny.flat(model.backbone.get_weights()), before[0])
    assert (tiny.flat(model.pyramid.get_weights()) != before[1]).any()
    loaded = through_file(model, tmp_path)
    assert len(loaded.trainable_weights) == len(model.weights) - len(model.backbone.weights)
    assert loaded.optimizer.iterations == 1
    assert not any(weight.trainable for weight in small(trainable=False).weights)


@pytest.mark.parametrize(
    "given", [{"loss": "mse"}, {"metrics": ["accuracy"]}, {"loss_weights": [2]}]
)
def test_compile_refuses_what_it_would_ignore(given, tmp_path):
    model = small(SSD)
    with pytest.raises(ValueError, match=f"`{next(iter(given))}` is .* no effect"):
        model.compile("adam", **given)
    keras.Model.compile(model, "adam", **given)  # as a stored model may have been
    assert through_file(model, tmp_path).loss is None


def test_a_label_past_the_last_class_is_named_or_under_xla_left_out():
    def labelled(label):
        truth = {"boxes": [[[4.0, 4, 20, 20], [30, 9, 50, 30]]], "labels": [[0, label]]}
        return BATCH["images"][:1], {name: tf.constant(rows) for name, rows in truth.items()}

    model = small(SSD)
    model.compile("sgd")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"box 1 .* label 2, .* has 2 classes"):
        model.train_on_batch(*labelled(2))
    compiled = tf.function(model.compute_loss, jit_compile=True)
    assert compiled(*labelled(2)) == compiled(*labelled(-1)) != compiled(*labelled(1))


def test_predict_follows_changed_limits():
    model = small(SSD, score_threshold=0)
    assert model.predict(BATCH["images"], verbose=0)["counts"].min() > 5
    model.max_detections = 5
    assert model.predict(BATCH["images"], verbose=0)["boxes"].shape == (2, 5, 4)
    model.score_threshold = 0.9
    assert not model.predict(BATCH["images"], verbose=0)["counts"].any()
    with pytest.raises(AttributeError, match="`image_size`"):
        model.image_size = (96, 96)


@pytest.mark.parametrize("name", ["ssd", "rfcn"])
def test_the_releases_detectors_find_what_they_found(name):
    images = np.random.default_rng(0).uniform(0, 255, (1, *tiny.SIZE, 3)).astype("float32")
    found = keras.saving.load_model(RELEASE / f"{name}.keras").detect(images)
    with np.load(RELEASE / "outputs.npz") as stored:
        assert found.pop("counts") == stored[f"{name}_counts"] > 0
        for part, rows in found.items():
            np.testing.assert_allclose(rows[:, :10], stored[f"{name}_{part}"], atol=1e-4)


@pytest.mark.parametrize("kind", [SSD, RFCN])
def test_fine_tuning_keeps_what_was_learned_of_the_shared_classes(kind, shapes, tmp_path):
    source = scrambled(small(kind))
    source.class_names = ("triangle", "owl")
    source.save(tmp_path / "model.keras")
    tuned = kind.for_dataset(shapes, weights=tmp_path)
    assert (tuned.class_names, tuned.anchor_sizes) == (shapes.class_names, source.anchor_sizes)
    if kind is RFCN:  # The offsets depend on every class's score.
        for model in (source, tuned):
            model.pooling.offset_kernel.assign(0 * model.pooling.offset_kernel)
    old, new = (x._candidates(x._features(BATCH["images"], False)) for x in (source, tuned))
    np.testing.assert_allclose(new[1], old[1], atol=1e-5)
    np.testing.assert_allclose(new[2][..., 3], old[2][..., 1], atol=1e-5)
    assert np.abs(new[2][..., 1:3]).max() < 0.1 * np.abs(old[2][..., 1:]).max()
    plain = kind.for_dataset(shapes, weights=tmp_path, image_size=None, voting_threshold=None)
    assert (plain.image_size, plain.voting_threshold) == (source.image_size, None)
    with pytest.raises(ValueError, match="`backbone` is 'resnet50', but"):
        kind.for_dataset(shapes, weights=tmp_path, backbone="resnet50")
    with pytest.raises(ValueError, match=f"holds {kind.__name__}, not"):
        (SSD if kind is RFCN else RFCN).for_dataset(shapes, weights=tmp_path)


def test_a_single_image_is_doubled_for_onednn_with_the_same_results(monkeypatch):
    model, one = scrambled(small()), tiny.batch([2])
    expected = model.compute_loss(one), model.detect(one["images"])["boxes"]
    monkeypatch.setattr("detops.models.detector.fewest_fast_images", lambda: 2)
    assert model._never_empty(one["images"])[0].shape[0] == 2
    np.testing.assert_allclose(model.compute_loss(one), expected[0], rtol=1e-5)
    np.testing.assert_allclose(model.detect(one["images"])["boxes"], expected[1], atol=1e-3)
