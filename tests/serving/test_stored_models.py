"""Model files that were saved earlier still load, and give what they gave."""

import json
import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import detops
from detops.portable import FALLBACKS
from detops.serving.graph_file import foreign_ops
from tests.cases.calls import assert_results_close
from tests.serving.stored import KERAS_SETS, SETS


def assert_same_outputs(folder, run):
    got, want = run(dict(np.load(folder / "inputs.npz"))), dict(np.load(folder / "outputs.npz"))
    assert got.keys() == want.keys()
    assert_results_close(got, want, 1e-5)


# That set differs from 0.1 only in the ops of its SavedModel.
REPEAT = "0.1-swap-axes"


@pytest.mark.parametrize(
    "folder",
    [
        pytest.param(x, id=x.name, marks=[pytest.mark.sweep] * (x.name == REPEAT))
        for x in KERAS_SETS
    ],
)
def test_keras_file(folder):
    assert_same_outputs(folder, keras.saving.load_model(folder / "model.keras"))


@pytest.mark.parametrize("folder", SETS, ids=lambda folder: folder.name)
def test_native_saved_model(folder, tmp_path):
    shutil.unpack_archive(folder / "native.zip", tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    assert_same_outputs(folder, lambda inputs: loaded.signatures["serving_default"](**inputs))


def test_every_layer_and_forward_op_is_in_a_stored_model(tmp_path):
    layers, ops = set(), set()
    for folder in KERAS_SETS:
        config = json.loads(zipfile.Path(folder / "model.keras", "config.json").read_bytes())
        layers |= {layer["class_name"] for layer in config["config"]["layers"]}
    for folder in SETS:
        shutil.unpack_archive(folder / "native.zip", tmp_path)
        saved = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())
        ops |= foreign_ops(saved.meta_graphs[0].graph_def)
    assert layers >= set(detops.layers.__all__)
    assert ops == {f"Detops{op}" for op in FALLBACKS}
