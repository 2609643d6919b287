import dataclasses
import functools
import json
import shutil

import numpy as np
import pytest

from detops import training
from detops.data.reading import Reader
from detops.models import SSD
from detops.training import Recipe, run
from detops.training.folder import Checkpoint, RunFolder
from detops.training.shapes import write_shapes
from detops.training.splitting import evaluation_split
from tests.models import tiny

# NumPy's numbers, which JSON does not take as they are.
RECIPE = Recipe(epochs=np.int64(2), batch_size=np.int32(4), learning_rate=np.float32(1e-3))
train = functools.partial(training.train, functools.partial(tiny.detector, SSD))


def stop_at(words):
    def report(line):
        if words in line:
            raise KeyboardInterrupt

    return report


def test_a_run_resumes_within_an_epoch_and_only_with_its_own_settings(
    shapes, tmp_path, monkeypatch
):
    expected = train(shapes, tmp_path, RECIPE)
    finished = (tmp_path / "model.keras").read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"model.keras", "history.json"}
    with pytest.raises(FileExistsError, match="--overwrite"):
        train(shapes, tmp_path, RECIPE)

    monkeypatch.setattr(run, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(shapes, tmp_path, RECIPE, overwrite=True, report=stop_at("epoch 2/2  step 1/3"))
    assert (tmp_path / "model.keras").read_bytes() == finished

    (tmp_path / "model.keras").unlink()
    with pytest.raises(ValueError, match="unfinished run with epochs = 2, not 3"):
        train(shapes, tmp_path, dataclasses.replace(RECIPE, epochs=3))
    with pytest.raises(ValueError, match="unfinished run with dataset = 9 images"):
        train(dataclasses.replace(shapes, samples=shapes.samples[::-1]), tmp_path, RECIPE)
    with pytest.raises(FileNotFoundError, match="unfinished"):
        training.load_detector(tmp_path)

    lines = []
    resumed = train(shapes, tmp_path, RECIPE, report=lines.append)
    assert lines[1] == "resuming after 1 epochs and 1 steps"
    np.testing.assert_array_equal(
        tiny.flat(resumed.get_weights()), tiny.flat(expected.get_weights())
    )
    history = json.loads((tmp_path / "history.json").read_text())
    assert [entry["epoch"] for entry in history["epochs"]] == [1, 2]


def test_a_loss_that_is_not_finite_stops_the_run(shapes, tmp_path):
    with pytest.raises(ValueError, match=r"loss became.*learning rate below 1e\+30"):
        train(shapes, tmp_path, dataclasses.replace(RECIPE, learning_rate=1e30))
    assert not list(tmp_path.iterdir())


def test_a_failed_write_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path, overwrite=False)
    folder.save_checkpoint({}, Checkpoint([np.arange(3)], []))

    def fill_the_disk(path, *arrays, **named):
        path.write_bytes(b"PK")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        folder.save_checkpoint({}, Checkpoint([np.arange(4)], []))
    assert folder.load_checkpoint({}).values[0].tolist() == [0, 1, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.npz"]


@pytest.mark.parametrize("contents", [b"", b"PK\x03\x04 cut short", b"text"])
def test_a_damaged_checkpoint_is_kept_unless_overwriting(tmp_path, contents):
    (tmp_path / "checkpoint.npz").write_bytes(contents)
    with pytest.raises(ValueError, match=r"checkpoint\.npz is not a readable"):
        RunFolder(tmp_path, overwrite=False).load_checkpoint({})
    assert RunFolder(tmp_path, overwrite=True).load_checkpoint({}) is None


def test_two_runs_cannot_share_a_folder(tmp_path):
    folder = RunFolder(tmp_path, overwrite=True)
    with folder.claimed(), pytest.raises(OSError, match="Another run"), folder.claimed():
        pass


def test_the_default_epochs_follow_the_datasets_size():
    assert [Recipe().epochs_for(n) for n in (5, 175, 100_000)] == [100, 20, 12]
    assert Recipe(epochs=3).epochs_for(300) == 3


@pytest.mark.parametrize(
    "bad", [{"epochs": 0}, {"batch_size": 1.5}, {"learning_rate": np.nan}, {"augmentation": True}]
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


def test_validating_on_training_images_is_pointed_out(shapes_folder):
    lines = []
    training.read_for_training(shapes_folder, "val", report=lines.append)
    assert lines[-1].startswith("3 validation images are also trained on")


def test_only_crowd_boxes_are_named_as_the_cause(shapes, tmp_path):
    crowds = [dataclasses.replace(x, crowd=np.ones_like(x.crowd)) for x in shapes.samples]
    count = sum(shapes.class_counts().values())
    with pytest.raises(ValueError, match=f"all {count} are crowd boxes, which training leaves out"):
        SSD.for_dataset(dataclasses.replace(shapes, samples=tuple(crowds)), weights=None)
