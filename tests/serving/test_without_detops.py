"""Exports, loaded by a process that has stock TensorFlow and no more.

Importing detops is blocked there. DETOPS_TEST_STOCK_PYTHON names another environment's interpreter
to use instead, such as one with an older TensorFlow.
"""

import os
import pickle
import sys
from unittest import mock

import numpy as np
import pytest

import detops
from tests.calls import assert_results_close
from tests.ops.processes import run_python
from tests.serving import models
from tests.serving.answers import assert_same_detections, rows_of

# It loads a model as TensorFlow Serving does: into a session, by the names in its signature.
SERVER = """
    import os, pickle, sys
    from pathlib import Path
    sys.modules.update(detops=None, detops_kernels=None)
    import tensorflow.compat.v1 as tf

    def answer(folder, requests):
        with tf.Session(graph=tf.Graph()) as session:
            loaded = tf.saved_model.load(session, ["serve"], folder)
            signature = loaded.signature_def["serving_default"]
            outputs = {name: tensor.name for name, tensor in signature.outputs.items()}
            return [
                session.run(outputs, {signature.inputs[name].name: x for name, x in inputs.items()})
                for inputs in requests
            ]

    file, answers = Path(os.environ["EXCHANGE"]), {}
    for name, job in pickle.loads(file.read_bytes()).items():
        try:
            answers[name] = answer(*job)
        except tf.errors.NotFoundError as error:
            answers[name] = error.message
    file.write_bytes(pickle.dumps(answers))
    print("done")
"""

BATCHES = [models.layer_inputs(2, 6, 7, rois=5), models.layer_inputs(1, 4, 9, rois=3)]


@pytest.fixture(scope="module")
def every_layer():
    return models.every_layer()


@pytest.fixture(scope="module")
def answers(portable, native, pictures, every_layer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    files = [{"images": np.array([path.read_bytes() for path in pictures], object)}]
    # The server tries this one anyway, and optimising its graph twice takes long.
    with mock.patch("detops.serving.exporting._answered_requests", return_value={}):
        layers = detops.export(every_layer, folder)
    jobs = {
        "portable": (str(portable), files),
        "native": (str(native), files),
        "layers": (str(layers), BATCHES),
        "ramp": (str(detops.export(models.max_pooling(), folder)), [models.RAMP]),
    }
    (folder / "exchange").write_bytes(pickle.dumps(jobs))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "executable", os.getenv("DETOPS_TEST_STOCK_PYTHON", sys.executable))
        run_python(SERVER, EXCHANGE=str(folder / "exchange"), CUDA_VISIBLE_DEVICES="")
    return pickle.loads((folder / "exchange").read_bytes())


def test_portable_detector_gives_the_native_detections(answers, pictures, detections):
    assert_same_detections(rows_of(pictures, answers["portable"][0]), detections)


def test_native_detector_needs_the_library(answers):
    assert "Op type not registered 'Detops" in answers["native"]


def test_every_layer_is_portable_at_any_size(answers, every_layer):
    for got, batch in zip(answers["layers"], BATCHES, strict=True):
        assert_results_close(got, every_layer(batch), 1e-5)


def test_max_pooling(answers):
    assert answers["ramp"][0]["output"].ravel().tolist() == [5, 7, 13, 15]
