"""The model files of version 0.1, which every later version must load with the same outputs.

`python -m tests.serving.stored FOLDER` writes such a set. Never replace one: when a release adds a
layer or an op, store another set beside it.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import detops
from tests.serving import models

SETS = sorted(path.parent for path in Path(__file__).parent.glob("fixtures/*/model.keras"))


def write(folder):
    model, inputs = models.every_layer(), models.layer_inputs(2, 6, 7, rois=5)
    folder.mkdir(parents=True)
    model.save(folder / "model.keras")
    with tempfile.TemporaryDirectory() as versions:
        native = detops.export(model, versions, ops="native", warmup=inputs)
        shutil.make_archive(str(folder / "native"), "zip", native)
    np.savez_compressed(folder / "inputs.npz", **inputs)
    np.savez_compressed(folder / "outputs.npz", **model(inputs))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
