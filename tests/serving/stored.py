"""Model files that every later version must load with the same outputs.

`python -m tests.serving.stored FOLDER MODEL` writes a set for one of `MODELS`. Never replace one:
when a release adds a layer or an op, store another set beside it. `write_compiled` stores the ops
that only XLA uses.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import detops
from tests.serving import models

FIXTURES = Path(__file__).parent / "fixtures"
SETS = sorted(FIXTURES.glob("*/"))
KERAS_SETS = [folder for folder in SETS if (folder / "model.keras").exists()]
MODELS = {
    "every_layer": (models.every_layer, models.layer_inputs),
    "newer_layers": (models.newer_layers, models.newer_inputs),
    "fused_ops": (models.fused_ops, models.fused_inputs),
}


def write(folder, name):
    make_model, make_inputs = MODELS[name]
    model, inputs = make_model(), make_inputs(2, 6, 7, rois=5)
    folder.mkdir(parents=True)
    model.save(folder / "model.keras")
    with tempfile.TemporaryDirectory() as versions:
        native = detops.export(model, versions, ops="native", warmup=inputs)
        shutil.make_archive(str(folder / "native"), "zip", native)
    np.savez_compressed(folder / "inputs.npz", **inputs)
    np.savez_compressed(folder / "outputs.npz", **model(inputs))


def write_compiled(folder):
    def assign(codes, labels, code_splits, label_splits):
        codes = tf.RaggedTensor.from_row_splits(codes, code_splits, validate=False)
        labels = tf.RaggedTensor.from_row_splits(labels, label_splits, validate=False)
        return {"boxes": detops.target_assign(codes, labels, [[0], [1]]).boxes}

    inputs = {
        "codes": np.arange(12, dtype=np.float32).reshape(3, 1, 4),
        "labels": np.int32([4, 5, 6]),
    }
    inputs |= {name: np.int64([0, 1, 3]) for name in ("code_splits", "label_splits")}
    specs = [tf.TensorSpec(x.shape, x.dtype, name) for name, x in inputs.items()]
    module = tf.Module()
    module.assign = tf.function(assign, specs, jit_compile=True)
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as saved:
        tf.saved_model.save(module, saved, module.assign)
        shutil.make_archive(str(folder / "native"), "zip", saved)
    np.savez_compressed(folder / "inputs.npz", **inputs)
    np.savez_compressed(folder / "outputs.npz", **module.assign(**inputs))


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2])
