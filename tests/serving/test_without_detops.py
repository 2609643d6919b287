"""Exports, loaded by a process that has stock TensorFlow and no more.

Importing detops is blocked there. DETOPS_TEST_STOCK_PYTHON names another environment's interpreter
to use instead, such as one with an older TensorFlow.
"""

import os
import pickle
import shutil
import sys

import numpy as np
import pytest

import detops
from detops.serving.graph_file import finish_graph
from tests.cases.calls import assert_results_close
from tests.serving import models
from tests.serving.answers import assert_same_detections, rows_of
from tests.serving.stored import FIXTURES, MODELS
from tests.support.processes import run_python

# It loads a model as TensorFlow Serving does: into a session, by the names in its signature.
SERVER = """
    import os, pickle, sys
    from pathlib import Path
    sys.modules.update(detops=None, detops_kernels=None)
    import tensorflow.compat.v1 as tf

    # Optimising takes long, and other tests run the forms under this TensorFlow's optimiser.
    config = tf.ConfigProto()
    if "DETOPS_TEST_STOCK_PYTHON" not in os.environ:
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        # A function that is called, and not inlined, would still be optimised.
        config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
        config.graph_options.optimizer_options.do_function_inlining = True

    def answer(folder, requests, name="serving_default"):
        with tf.Session(graph=tf.Graph(), config=config) as session:
            loaded = tf.saved_model.load(session, ["serve"], folder)
            signature = loaded.signature_def[name]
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

NEWER = FIXTURES / "0.2-newer-layers"


def answers_of_the_server(jobs, folder):
    """Takes a model's folder and its requests under each name."""
    (folder / "exchange").write_bytes(pickle.dumps(jobs))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "executable", os.getenv("DETOPS_TEST_STOCK_PYTHON", sys.executable))
        run_python(SERVER, EXCHANGE=str(folder / "exchange"), CUDA_VISIBLE_DEVICES="")
    return pickle.loads((folder / "exchange").read_bytes())


@pytest.fixture(scope="module")
def answers(portable, images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    files = [path.read_bytes() for path in images]
    files = [{"images": np.array([*files, files[0][:30], files[1][:-60]], object)}]
    # Export's last step, on a stored graph: tracing and saving one would take as long again.
    for name in "native", "newer":
        shutil.unpack_archive(NEWER / "native.zip", folder / name)
    finish_graph(folder / "newer", portable=True)
    stored = [dict(np.load(NEWER / "inputs.npz"))]
    jobs = {
        "detector": (str(portable), files, "serving_files"),
        "native": (str(folder / "native"), stored),
        "newer": (str(folder / "newer"), stored),
        "ramp": (str(detops.export(models.max_pooling(), folder)), [models.RAMP]),
    }
    return answers_of_the_server(jobs, folder)


def test_portable_detector_gives_the_native_detections(answers, images, detections):
    assert_same_detections(rows_of(images, answers["detector"][0]), detections)
    damaged = b"The image is damaged or cut short."
    assert answers["detector"][0]["status"].tolist() == [b"ok"] * 3 + [damaged] * 2


def test_native_model_needs_the_library(answers):
    assert "Op type not registered 'Detops" in answers["native"]


def test_newer_layers_give_their_stored_outputs(answers):
    assert_results_close(answers["newer"][0], dict(np.load(NEWER / "outputs.npz")), 1e-5)


def test_max_pooling(answers):
    assert answers["ramp"][0]["output"].ravel().tolist() == [5, 7, 13, 15]


@pytest.mark.sweep
@pytest.mark.parametrize("name", MODELS)
def test_every_layer_is_portable_at_any_size(name, tmp_path):
    make_model, make_inputs = MODELS[name]
    model, batches = make_model(), [make_inputs(2, 6, 7, rois=5), make_inputs(1, 4, 9, rois=3)]
    folder = detops.export(model, tmp_path, warmup=batches[0])
    answers = answers_of_the_server({name: (str(folder), batches)}, tmp_path)
    for got, batch in zip(answers[name], batches, strict=True):
        assert_results_close(got, model(batch), 1e-5)
