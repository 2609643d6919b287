"""A native version must not take the place of a working one on a stock server."""

import os
import re
import shutil

import keras
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import detops
from detops.serving.graph_file import finish_graph, foreign_ops
from detops.serving.native import check_not_among_portable
from tests.serving import models
from tests.serving.stored import FIXTURES
from tests.support.processes import run_command

# The C API calls the server's loader, LoadSavedModel, and runs no warm-up request. It then imports
# the graph, which a server does not, so the loader's own result is that in its log.
LOADER = """
import ctypes, sys
c = ctypes.CDLL(sys.argv[1])
for folder in sys.argv[2:]:
    makers = c.TF_NewSessionOptions, c.TF_NewGraph, c.TF_NewStatus
    for make in makers:
        make.restype = ctypes.c_void_p
    options, graph, status = (ctypes.c_void_p(make()) for make in makers)
    tags = (ctypes.c_char_p * 1)(b"serve")
    c.TF_LoadSessionFromSavedModel(options, None, folder.encode(), tags, 1, graph, None, status)
"""


def stored(folder, name="0.1"):
    shutil.unpack_archive(FIXTURES / name / "native.zip", folder)
    return folder


def test_native_version_fails_at_load_without_the_ops(native, tmp_path):
    library = os.path.join(tf.sysconfig.get_lib(), "libtensorflow_cc.so.2")
    settings = {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "0"}
    log = run_command("-c", LOADER, library, stored(tmp_path), native, **settings).stderr
    of_first_release, of_this_one = re.findall(r"SavedModel load .* Status: (.*)", log)
    assert of_first_release.startswith("success")
    assert re.match("fail: .*Op type not registered 'Detops", of_this_one)


@pytest.mark.parametrize("name", ["0.1", "0.2-newer-layers"])
def test_every_op_is_required_at_load(tmp_path, name):
    """A server that was built with an older detops lacks only some."""
    finish_graph(stored(tmp_path, name), portable=False)
    (meta,) = SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes()).meta_graphs
    nodes = [node for node in meta.graph_def.node if node.name.startswith("required_ops/")]
    required = tf.compat.v1.GraphDef(node=nodes)
    assert foreign_ops(required) == foreign_ops(meta.graph_def)
    with tf.Graph().as_default():  # A server that has the ops accepts the nodes.
        tf.import_graph_def(required)


def test_native_version_joins_portable_ones_only_if_asked(portable, tmp_path):
    (tmp_path / "1").symlink_to(portable)
    model = models.max_pooling()
    with pytest.raises(ValueError, match=r'`ops` is "native", but .*1 is portable.*--mix-ops'):
        detops.export(model, tmp_path, ops="native")
    assert os.listdir(tmp_path) == ["1"]
    assert detops.export(model, tmp_path, ops="native", mix_ops=True).name == "2"


def test_versions_are_told_apart_by_their_graphs(native, portable, tmp_path):
    stored(tmp_path / "2")
    for name, content in {"3": b"damaged", "4": b""}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "saved_model.pb").write_bytes(content)
    (tmp_path / "5").mkdir()
    (tmp_path / "old").symlink_to(portable)
    check_not_among_portable(native, tmp_path)
    (tmp_path / "1").symlink_to(portable)
    with pytest.raises(ValueError, match="1 is portable"):
        check_not_among_portable(native, tmp_path)


@pytest.mark.sweep
def test_model_without_our_ops_is_the_same_in_both_forms(tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.ReLU()])
    assert [detops.export(model, tmp_path, ops="native").name for _ in range(2)] == ["1", "2"]
