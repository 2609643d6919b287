import functools
import io
import json
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from detops import data, training
from detops._files import OwnFiles
from detops.data.reading import Reader
from detops.models import SSD, ResNet
from detops.models.pretrained import default_backbone
from detops.training import Recipe, folder, identity, run
from detops.training.checkpoint import Checkpoint
from detops.training.folder import RunFolder
from detops.training.progress import ProgressBar
from detops.training.shapes import write_shapes
from detops.training.splitting import evaluation_split
from tests.models import tiny

# NumPy's numbers, which JSON does not take as they are.
RECIPE = Recipe(epochs=np.int64(2), batch_size=np.int32(4), learning_rate=np.float32(1e-3))
train = functools.partial(training.train, functools.partial(tiny.detector, SSD))


@pytest.fixture(scope="module")
def validation(shapes_folder):
    return data.read(shapes_folder, "val")


def stop_at(words):
    def report(line):
        if words in line:
            raise KeyboardInterrupt

    return report


def with_dropout(dataset):
    layers = [
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(8, 8, 8),
        keras.layers.Dropout(0.5),
    ]
    return tiny.detector(SSD, dataset, backbone=keras.Sequential(layers))


def assert_same_weights(*models):
    np.testing.assert_array_equal(*(tiny.flat(model.get_weights()) for model in models))


def test_a_run_resumes_within_an_epoch(shapes, validation, tmp_path, monkeypatch):
    def start(**options):
        return training.train(
            with_dropout, shapes, tmp_path, RECIPE, validation=validation, **options
        )

    expected, best = start(), training.load_detector(tmp_path / "best.keras")
    finished = (tmp_path / "model.keras").read_bytes()
    assert {path.name for path in tmp_path.glob("[!.]*")} == {*folder.RESULTS, "logs"}
    with pytest.raises(FileExistsError, match="--overwrite"):
        start()

    monkeypatch.setattr(run, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        start(overwrite=True, report=stop_at("epoch 2/2  step 1/3"))
    assert (tmp_path / "model.keras").read_bytes() == finished
    names = Checkpoint.load(tmp_path / "checkpoint.npz").values.keys()
    assert {"head/convs/0/bias", "optimizer/momentum/head/convs/0/bias"} <= names

    lines = []
    assert_same_weights(start(report=lines.append), expected)
    assert_same_weights(training.load_detector(tmp_path / "best.keras"), best)
    assert lines[1] == "resuming after 1 epochs and 1 steps"
    epochs = json.loads((tmp_path / "history.json").read_text())["epochs"]
    assert [entry["epoch"] for entry in epochs] == [1, 2]
    logged = {
        (event.step, value.tag): float(tf.make_ndarray(value.tensor))
        for file in (tmp_path / "logs/2").iterdir()
        for event in tf.compat.v1.train.summary_iterator(str(file))
        for value in event.summary.value
    }
    assert [logged[epoch, "loss"] for epoch in (1, 2)] == [entry["loss"] for entry in epochs]


def test_a_run_resumes_only_as_it_began(shapes, validation, tmp_path):
    def other_weights(dataset):
        model = tiny.detector(SSD, dataset)
        model.head.convs[0].bias.assign_add(tf.fill(model.head.convs[0].bias.shape, 0.01))
        return model

    out = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        train(shapes, out, RECIPE, report=stop_at("epoch 1/2"))
    with pytest.raises(FileNotFoundError, match="unfinished"):
        training.load_detector(out)

    first, *others = shapes.samples
    namesake = shutil.copy(validation.samples[0].path, tmp_path / first.path.name)
    swapped = replace(shapes, samples=(replace(first, path=namesake), *others))
    for words, start in {
        "epochs = 2, not 3": lambda: train(shapes, out, replace(RECIPE, epochs=3)),
        "dataset = 9 images": lambda: train(replace(shapes, samples=(*others, first)), out, RECIPE),
        "another image in the place of": lambda: train(swapped, out, RECIPE),
        "validation = None": lambda: train(shapes, out, RECIPE, validation=validation),
        "other initial weights": lambda: training.train(other_weights, shapes, out, RECIPE),
    }.items():
        with pytest.raises(ValueError, match=f"unfinished run with {words}"):
            start()

    with pytest.raises(KeyboardInterrupt):
        train(shapes, out, RECIPE, overwrite=True, report=stop_at("epoch 1/2"))


def test_a_checkpoint_in_format_1_resumes(shapes, tmp_path):
    def make_model(dataset):
        backbone = ResNet(10, stages=3, width=2)
        return SSD.for_dataset(dataset, image_size=(48, 64), head_width=4, backbone=backbone)

    def look(_):
        seen.extend(np.array(x) for x in (*spy.model.weights, *spy.model.optimizer.variables))

    stored = shutil.copy(Path(tiny.__file__).parent / "fixtures/0.1/checkpoint.npz", tmp_path)
    with np.load(stored) as file:
        values = [file[f"arr_{index}"] for index in range(len(file.files) - 1)]
    seen, spy = [], keras.callbacks.LambdaCallback(on_train_begin=look)
    recipe = Recipe(epochs=3, learning_rate=0.01)
    with pytest.raises(ValueError, match="seed = 0, not 1"):
        training.train(make_model, shapes, tmp_path, replace(recipe, seed=1))
    training.train(make_model, shapes, tmp_path, recipe, callbacks=[spy])
    np.testing.assert_array_equal(tiny.flat(seen), tiny.flat(values))
    assert spy.model.optimizer.iterations == 9
    epochs = json.loads((tmp_path / "history.json").read_text())["epochs"]
    assert [round(entry["loss"], 2) for entry in epochs[:-1]] == [6.98, 6.14]


def test_a_run_in_format_1_keeps_its_defaults():
    settings = {"epochs": 12, "seed": 3, "augmentation": {"horizontal_flip": True}}
    recipe = identity.with_earlier_defaults(Recipe(seed=5), settings)
    assert recipe == Recipe(12, seed=5, augmentation=data.Augmentation(True), tile_size=False)
    choose = functools.partial(default_backbone, "imagenet")
    assert identity.with_earlier_backbone(choose)(False) == "resnet18"
    assert choose(False) == "mobilenetv3"


def test_a_callback_that_sets_the_learning_rate_is_refused(shapes, tmp_path):
    with pytest.raises(ValueError, match="`callbacks` has a ReduceLROnPlateau"):
        train(shapes, tmp_path, callbacks=[keras.callbacks.ReduceLROnPlateau()])


def test_patience_stops_a_run_and_the_best_model_stays(shapes, validation, tmp_path, monkeypatch):
    def look(epoch, logs):
        seen.append((epoch, logs["val_map"], tiny.flat(spy.model.get_weights())))

    scores = iter([0.1, 0.3, 0.2, 0.3, 0.9])
    monkeypatch.setattr(
        run, "means", lambda _: dict.fromkeys(["map", "map50", "map75"], next(scores))
    )
    seen, spy = [], keras.callbacks.LambdaCallback(on_epoch_end=look)
    recipe = Recipe(epochs=9, patience=2, precision="mixed_float16")
    train(shapes, tmp_path, recipe, validation=validation, callbacks=[spy])
    assert [entry[:2] for entry in seen] == [(0, 0.1), (1, 0.3), (2, 0.2), (3, 0.3)]
    for name, epoch in {"best.keras": 1, "model.keras": 3}.items():
        model = training.load_detector(tmp_path / name)
        np.testing.assert_array_equal(tiny.flat(model.get_weights()), seen[epoch][2])
        assert model.backbone.layers[-1].compute_dtype == "float16"
        assert len(model.class_thresholds) == 3


def test_a_callback_stops_a_run_and_an_old_best_model_goes(shapes, tmp_path):
    with OwnFiles(tmp_path).writing("best.keras") as draft:
        draft.write_text("of an earlier run")
    stop = keras.callbacks.EarlyStopping("loss", min_delta=1e9, patience=1)
    bar, lines = ProgressBar(), []
    options = {"validation": shapes, "callbacks": [stop, bar], "report": lines.append}
    train(shapes, tmp_path, Recipe(epochs=9), **options)
    assert lines[1] == "9 validation images are also trained on, and are not scored"
    assert lines[-1].startswith("epoch 2/9") and "mAP" not in lines[-1]
    assert not (tmp_path / "best.keras").exists()


def test_the_progress_bar_tells_the_time_left(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    bar = keras.callbacks.CallbackList([ProgressBar()], epochs=2, steps=5)
    bar.on_train_begin()
    bar.on_epoch_begin(1)
    for step in range(2):
        bar.on_train_batch_end(step, {"loss": 1.5})
        time.sleep(0.15)
    assert re.search(r"epoch 2/2  loss 1.500 .* 70%, \d\d:\d\d left", terminal.getvalue())


def test_patience_needs_validation(shapes, tmp_path):
    with pytest.raises(ValueError, match="`patience` is 2, but no validation image"):
        train(shapes, tmp_path, Recipe(patience=2))


class Unregistered(keras.layers.Layer):
    def call(self, images):
        return images


@pytest.mark.parametrize("layer", [Unregistered, lambda: keras.layers.Lambda(lambda x: x / 255)])
def test_a_backbone_that_cannot_be_saved_is_refused_before_training(shapes, tmp_path, layer):
    backbone = keras.Sequential([layer(), keras.layers.AveragePooling2D(8)])
    with pytest.raises(ValueError, match=r"could not be saved and loaded: .*(Unregistered|lambda)"):
        training.train(lambda x: tiny.detector(SSD, x, backbone=backbone), shapes, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_loss_that_is_not_finite_stops_the_run(shapes, tmp_path):
    with pytest.raises(ValueError, match=r"loss became.*learning rate below 1e\+30"):
        train(shapes, tmp_path, replace(RECIPE, learning_rate=1e30))
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(tmp_path):
    runs = RunFolder(tmp_path, overwrite=False)
    runs.save_checkpoint(Checkpoint({}, values={"a": np.arange(3)}))
    (tmp_path / ".unfinished-checkpoint.npz").symlink_to("/dev/full")
    with pytest.raises(OSError, match=f"No space left on device: '{tmp_path}/checkpoint.npz'"):
        runs.save_checkpoint(Checkpoint({}, values={"a": np.arange(4)}))
    assert runs.load_checkpoint().values["a"].tolist() == [0, 1, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.npz"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["history.json", "curves.png", "best.keras", "checkpoint.npz"])
@pytest.mark.parametrize("contents", [b"", b"PK\x03\x04 cut short", b'{"epochs": 3}'])
def test_a_users_file_is_never_replaced(shapes, tmp_path, name, contents, overwrite):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises((ValueError, FileExistsError), match=f"{name} .*Move it"):
        train(shapes, tmp_path, RECIPE, overwrite=overwrite)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [contents]


def test_overwrite_replaces_a_run_in_format_1(tmp_path):
    (tmp_path / "model.keras").write_text("old")
    (tmp_path / "history.json").write_text('{"settings": {}, "epochs": []}')
    with (runs := RunFolder(tmp_path, overwrite=True)).claimed():
        runs.finish(dict.fromkeys(["model.keras", "history.json"], lambda x: x.write_text("new")))
    assert [file.read_text() for file in tmp_path.glob("[!.]*")] == ["new", "new"]


def test_two_runs_cannot_share_a_folder(tmp_path):
    folder = RunFolder(tmp_path, overwrite=True)
    with folder.claimed(), pytest.raises(OSError, match="Another run"), folder.claimed():
        pass


def test_the_default_epochs_follow_the_datasets_size():
    assert [Recipe().epochs_for(n) for n in (5, 450, 100_000)] == [100, 20, 12]
    assert Recipe(epochs=3).epochs_for(300) == 3


@pytest.mark.parametrize(
    "bad",
    [
        {"epochs": 0},
        {"batch_size": 1.5},
        {"learning_rate": np.nan},
        {"augmentation": True},
        {"patience": 0},
        {"precision": "half"},
        {"tile_size": 0},
    ],
)
def test_a_bad_recipe_is_named(bad):
    with pytest.raises((ValueError, TypeError), match=f"`{next(iter(bad))}`"):
        Recipe(**bad)


def test_training_never_chooses_the_test_split(tmp_path):
    def sizes(*splits):
        parts = training.read_for_training(tmp_path, *splits)
        paths = [{sample.path for sample in part.samples} for part in parts if part]
        assert len(set.union(*paths)) == sum(map(len, paths))
        return [len(part) for part in paths]

    write_shapes(tmp_path, {"train": 20, "valid": 3, "test": 5}, size=(32, 32))
    assert sizes() == [20, 3]
    assert sizes("train", "test") == [20, 5]
    assert evaluation_split(Reader(tmp_path)) == "test"

    shutil.rmtree(tmp_path / "valid")
    (tmp_path / "annotations/instances_valid.json").unlink()
    assert sizes() == [18, 2]
    assert sizes("train") == [20]


def test_only_crowd_boxes_are_named_as_the_cause(shapes, tmp_path):
    crowds = [replace(x, crowd=np.ones_like(x.crowd)) for x in shapes.samples]
    count = sum(shapes.class_counts().values())
    with pytest.raises(ValueError, match=f"all {count} are crowd boxes, which training leaves out"):
        SSD.for_dataset(replace(shapes, samples=tuple(crowds)), weights=None)
