"""Exports, loaded by a process that has stock TensorFlow and no more.

Importing detops is blocked there. DETOPS_TEST_STOCK_PYTHON names another environment's interpreter
to use instead, such as one with an older TensorFlow.
"""

import os
import pickle
import sys
from unittest import mock

import keras
import numpy as np
import pytest

import detops
from tests.cases.calls import assert_results_close
from tests.serving import models
from tests.serving.answers import assert_same_detections, rows_of
from tests.support.processes import run_python

# It loads a model as TensorFlow Serving does: into a session, by the names in its signature.
SERVER = """
    import os, pickle, sys
    from pathlib import Path
    sys.modules.update(detops=None, detops_kernels=None)
    import tensorflow.compat.v1 as tf

    # Optimising takes long, and other tests run the forms under this TensorFlow's optimiser.
    config, is_another = tf.ConfigProto(), "DETOPS_TEST_STOCK_PYTHON" in os.environ
    config.graph_options.rewrite_options.disable_meta_optimizer = not is_another

    def answer(folder, requests):
        with tf.Session(graph=tf.Graph(), config=config) as session:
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
def other_ops():
    """A model of the ops that max pooling leaves. All the layers would take long to load."""
    model = models.every_layer()
    names = "align", "convolution", "kept", "assigned", "smoothed"
    return keras.Model(model.input, {name: model.output[name] for name in names})


@pytest.fixture(scope="module")
def answers(portable, native, images, other_ops, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    files = [{"images": np.array([path.read_bytes() for path in images], object)}]
    # Export's own trial would optimise the whole graph, and the server tries it anyway.
    with mock.patch("detops.serving.exporting._answered_requests", return_value={}):
        layers = detops.export(other_ops, folder)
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


def test_portable_detector_gives_the_native_detections(answers, images, detections):
    assert_same_detections(rows_of(images, answers["portable"][0]), detections)


def test_native_detector_needs_the_library(answers):
    assert "Op type not registered 'Detops" in answers["native"]


def test_other_ops_are_portable_at_any_size(answers, other_ops):
    for got, batch in zip(answers["layers"], BATCHES, strict=True):
        assert_results_close(got, other_ops(batch), 1e-5)


def test_max_pooling(answers):
    assert answers["ramp"][0]["output"].ravel().tolist() == [5, 7, 13, 15]
