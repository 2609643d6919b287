"""examples/mask_rcnn.py."""

import importlib
import re
import sys

import keras
import numpy as np
import pytest
from PIL import Image
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tests.support.processes import CHECKOUT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "examples")
    return importlib.import_module("mask_rcnn")


def test_the_truth_scores_1_and_other_labels_score_0(example):
    truth = example.scenes(8, seed=0)
    other_labels = np.where(truth["labels"] < 0, -1, (truth["labels"] + 1) % 3)
    assert example.mask_map(truth, truth) == pytest.approx((1, 1))
    assert example.mask_map(truth, truth | {"labels": other_labels}) == (0, 0)


def test_a_few_eager_steps_train_every_weight_and_give_masks(example, tmp_path):
    keras.utils.set_random_seed(0)
    batch, model = example.scenes(2, seed=0), example.MaskRCNN()
    model(batch["images"])
    before = [weight.numpy() for weight in model.trainable_weights]
    model.compile(keras.optimizers.Adam(3e-4))
    losses = [sum(model.train_step(batch).values()) for _ in range(3)]
    assert losses[-1] < losses[0]
    assert all(
        (old != new.numpy()).any() for old, new in zip(before, model.trainable_weights, strict=True)
    )

    found = example.detect(model, batch["images"])
    assert found["masks"].shape == (2, 10, 128, 128) and found["masks"].any()
    example.draw(batch["images"], found | {"scores": found["scores"] + 0.5}, tmp_path / "masks.png")
    assert Image.open(tmp_path / "masks.png").size == (480, 480)


@pytest.mark.sweep
def test_the_script_learns_and_its_export_scores_the_same(example, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path), "--steps", "100", "--images", "20"])
    example.main()
    trained, exported = map(float, re.findall(r"mAP (?:is )?([\d.]+)", capsys.readouterr().out))
    assert trained > 0.05 and exported == pytest.approx(trained, abs=0.005)
    saved = SavedModel.FromString((tmp_path / "export" / "1" / "saved_model.pb").read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    ops = {node.op for function in functions for node in function.node_def}
    assert "Conv2D" in ops and not any(op.startswith("Detops") for op in ops)
    assert (tmp_path / "masks.png").exists()
