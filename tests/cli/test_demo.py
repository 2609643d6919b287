"""`detops demo` from end to end, with few images. tests/serving exports an R-FCN."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from detops import training
from detops.models import RFCN
from detops_cli import demo_steps
from detops_cli.__main__ import main
from tests.models import tiny


@pytest.fixture
def short_demo(monkeypatch):
    monkeypatch.setattr(demo_steps, "IMAGES", {"train": 8, "val": 1, "test": 2})
    monkeypatch.setattr(demo_steps, "RECIPE", dataclasses.replace(demo_steps.RECIPE, epochs=1))
    monkeypatch.setattr(training.Found, "above", lambda found, _: found.take(found.labels >= 0))
    sizes = {"image_size": tiny.SIZE, "backbone": tiny.plain_backbone(), "head_width": 8}
    monkeypatch.setattr(demo_steps, "_small_sizes", lambda: sizes | {"score_threshold": 0})
    monkeypatch.delitem(demo_steps.DETECTORS, "rfcn")
    # The demo itself loads and calls the export, so export's own trial is left out.
    monkeypatch.setattr("detops.serving.saved_model._answered_requests", lambda *_: {})
    # Optimising graphs that run once would take most of the time.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def test_the_exported_ssd_finds_what_the_trained_one_does(short_demo, tmp_path, capsys):
    with mock.patch.object(training, "draw", wraps=training.draw) as draw:
        assert main(["demo", "--out", str(tmp_path)]) == 0

    assert capsys.readouterr().out.splitlines()[2].split()[:2] == ["SSD", "4"]
    assert Image.open(tmp_path / "detections.png").size == (2 * 320, 240)
    assert (tmp_path / "ssd/serving/1/saved_model.pb").exists()
    images, served, _ = zip(*(call.args for call in draw.call_args_list), strict=True)
    trained = training.Predictor(training.load_detector(tmp_path / "ssd"))(images)
    for got, want in zip(served, trained, strict=True):
        np.testing.assert_allclose(got.scores[:10], want.scores[:10], atol=1e-5)
        # Scores that nearly tie may come in either order.
        for box, label in zip(want.boxes[:10], want.labels[:10], strict=True):
            assert np.abs(got.boxes[got.labels == label] - box).max(axis=1).min() < 0.01
        assert len(want.boxes) >= 10

    served = tmp_path / "ssd/serving/1/saved_model.pb"
    written = served.stat().st_mtime_ns
    with mock.patch.object(demo_steps.detops, "export", return_value=served.parent):
        assert main(["demo", "--out", str(tmp_path)]) == 0
    assert served.stat().st_mtime_ns == written

    for name in ("data/annotations/instances_val.json", "ssd/model.keras", "data/mine.jpg"):
        file = tmp_path / name
        before = file.read_bytes() if file.exists() else b""
        file.write_text("mine")
        with pytest.raises(SystemExit, match="2"):
            main(["demo", "--out", str(tmp_path)])
        assert f"{name} would be overwritten" in capsys.readouterr().err
        assert file.read_text() == "mine"
        file.write_bytes(before)


def test_its_rfcn_is_deformable(shapes):
    title, make_model = demo_steps.DETECTORS["rfcn"]
    model = make_model(shapes)
    assert isinstance(model, RFCN) and model.deformable_pooling and "deformable" in title
