"""Exporting models that are not detectors."""

import json
import os
import stat

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import detops
from detops import serving
from detops.serving import versions, warmup
from detops.serving.graph_file import foreign_ops
from detops_cli.__main__ import main
from tests.serving import models


def signature_of(folder):
    loaded = tf.saved_model.load(str(folder))
    return lambda **inputs: loaded.signatures["serving_default"](**inputs)


def meta_graph(folder):
    return SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def around(function, shape=(3,)):
    return keras.Sequential([keras.Input(shape), keras.layers.Lambda(function, output_shape=shape)])


class Cached(keras.Model):
    """Its op is in a compiled function, which is traced before any export."""

    def __init__(self):
        super().__init__()
        specs = [tf.TensorSpec([None, None, None, 1]), tf.TensorSpec([None, None, 4])]
        self.pool = tf.function(
            lambda x, rois: detops.roi_pool(x, rois, 2), specs, jit_compile=True
        )
        self.calls = self.add_weight(shape=(), initializer="zeros", trainable=False)

    def call(self, features, rois):
        self.calls.assign_add(1.0)
        return {"pooled": self.pool(features, rois)}


def test_cached_function_is_exported_and_the_model_is_left_alone(tmp_path):
    model = Cached()
    model(*map(tf.constant, models.RAMP.values()))
    with pytest.raises(ValueError, match="pass `input_signature`"):
        detops.export(model, tmp_path)
    specs = [tf.TensorSpec(x.shape, name=name) for name, x in models.RAMP.items()]
    folder = detops.export(model, tmp_path, input_signature=specs)

    assert model.calls.numpy() == 1
    assert "DetopsRoiMaxPool" in foreign_ops(
        model.pool.get_concrete_function().graph.as_graph_def()
    )
    written = (folder / "saved_model.pb").read_bytes()
    assert not foreign_ops(meta_graph(folder).graph_def)
    assert not any(
        op.name.startswith("Detops") for op in meta_graph(folder).meta_info_def.stripped_op_list.op
    )
    assert b"_XlaMustCompile" not in written
    assert signature_of(folder)(**models.RAMP)["pooled"].numpy().ravel().tolist() == [5, 7, 13, 15]


class Doubled(keras.Model):
    def call(self, inputs):
        return 2 * inputs


class Difference(keras.Model):
    def build(self, plus_shape, minus_shape):
        pass

    def call(self, plus, minus=0.0):
        return plus - minus


@pytest.mark.parametrize(
    "kind, inputs", [(Doubled, {"input": 2.0}), (Difference, {"plus": 5.0, "minus": 1.0})]
)
def test_subclassed_model_takes_what_it_was_built_on(tmp_path, kind, inputs):
    model = kind()
    model(*(tf.ones((1, 2)) for _ in inputs))
    batch = {name: tf.fill((3, 2), value) for name, value in inputs.items()}
    outputs = signature_of(detops.export(model, tmp_path))(**batch)
    assert outputs["output"].numpy().tolist() == [[4, 4]] * 3


def test_mixed_precision(tmp_path):
    features, rois = keras.Input((4, 4, 1), name="features"), keras.Input((None, 4), name="rois")
    pooled = detops.layers.ROIPooling(2, dtype="mixed_float16")(features, rois)
    folder = detops.export(keras.Model([features, rois], pooled), tmp_path)
    output = signature_of(folder)(**models.RAMP)["output"]
    assert output.dtype == tf.float16 and output.numpy().ravel().tolist() == [5, 7, 13, 15]


def test_input_signature_opens_sizes_and_names_inputs(tmp_path):
    model = around(tf.negative)
    folder = detops.export(model, tmp_path, input_signature=tf.TensorSpec([2, 3], name="Rows"))
    (inputs,) = [s.inputs for key, s in meta_graph(folder).signature_def.items() if "serv" in key]
    assert {name: [d.size for d in x.tensor_shape.dim] for name, x in inputs.items()} == {
        "Rows": [2, 3]
    }
    assert signature_of(folder)(Rows=tf.ones((2, 3)))["output"].numpy().sum() == -6


def test_unnamed_ragged_and_lookup_inputs(tmp_path):
    words, rows = keras.Input((), dtype="string"), keras.Input((None,), ragged=True)
    looked_up = keras.layers.StringLookup(vocabulary=["a", "b"])(words)
    model = keras.Model([words, rows], [looked_up, keras.layers.Identity()(rows)])
    outputs = signature_of(detops.export(model, tmp_path))(
        input_0=tf.constant(["b"]), input_1=tf.ones((1, 2))
    )
    assert {name: x.numpy().tolist() for name, x in outputs.items()} == {
        "output_0": [2],
        "output_1": [[1, 1]],
    }


def test_warm_up_request_is_one_that_the_model_answers(tmp_path):
    model = around(lambda x: tf.debugging.check_numerics(1 / x, "no zeros"))
    with pytest.warns(UserWarning, match="refuses zeros: no zeros.*`warmup`"):
        assert not (detops.export(model, tmp_path) / warmup.FILE).exists()
    assert (detops.export(model, tmp_path, warmup=[[1, 2, 3]]) / warmup.FILE).exists()
    with pytest.raises(ValueError, match="fails its warm-up request: no zeros"):
        detops.export(model, tmp_path, warmup=np.zeros((1, 3)))
    assert sorted(os.listdir(tmp_path)) == ["1", "2"]


@pytest.mark.parametrize("ops", ["portable", "native"])
def test_python_in_the_graph_is_refused(tmp_path, ops):
    def in_a_branch(x):
        return tf.cond(x[0, 0] > 0, lambda: tf.numpy_function(np.sqrt, [x], x.dtype), lambda: x)

    with pytest.raises(ValueError, match="cannot run: PyFunc"):
        detops.export(around(in_a_branch), tmp_path, ops=ops)
    assert not os.listdir(tmp_path)


def test_xla_and_other_libraries_are_foreign():
    graph = tf.compat.v1.GraphDef(node=[{"op": "AddV2"}, {"op": "f"}, {"op": "ZeroOut"}])
    graph.library.function.add(signature={"name": "f"}, node_def=[{"op": "XlaCallModule"}])
    assert foreign_ops(graph) == {"ZeroOut", "XlaCallModule"}


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"ops": "both"}, ValueError, "`ops`.*'both'"),
        ({"model": "model.keras"}, TypeError, "`model`.*'model.keras'"),
        ({"model": keras.Sequential([keras.layers.Dense(1)])}, ValueError, "`model`.*built"),
        ({"path": "gs://bucket/model"}, ValueError, "`path`.*gs://bucket/model"),
        ({"path": __file__}, NotADirectoryError, "`path`.*is a file"),
        ({"input_signature": [(None, 3)]}, TypeError, "`input_signature`"),
        ({"warmup": np.ones((1, 4))}, ValueError, "`warmup`"),
    ],
)
def test_bad_argument(tmp_path, arguments, error, message):
    with pytest.raises(error, match=message):
        detops.export(**{"model": around(tf.negative), "path": tmp_path / "out", **arguments})
    assert not os.listdir(tmp_path)


def test_command_says_where_the_op_library_is(tmp_path, capsys):
    models.max_pooling().save(tmp_path / "m.keras")
    main(["export", str(tmp_path / "m.keras"), str(tmp_path), "--ops", "native", "--json"])
    printed = capsys.readouterr()
    library = str(serving.OP_LIBRARY)
    assert json.loads(printed.out) == {
        "path": str(tmp_path / "1"),
        "ops": "native",
        "op_library": library,
    }
    assert library in printed.err and serving.OP_LIBRARY.is_file()
    assert foreign_ops(meta_graph(tmp_path / "1").graph_def) == {"DetopsRoiMaxPool"}
    with pytest.raises(ValueError, match="itself a SavedModel"):
        detops.export(models.max_pooling(), tmp_path / "1")


def test_version_appears_whole_under_the_next_number(tmp_path):
    for name in "007", "9", "notes", "²":
        (tmp_path / name).mkdir()
    with versions.new_version(tmp_path) as first, versions.new_version(tmp_path) as second:
        (first.folder / "first").touch()
        (second.folder / "second").touch()
        assert not (tmp_path / "10").exists()
    assert (os.listdir(tmp_path / "10"), os.listdir(tmp_path / "11")) == (["second"], ["first"])
    assert (first.folder, second.folder) == (tmp_path / "11", tmp_path / "10")
    assert sorted(os.listdir(tmp_path)) == ["007", "10", "11", "9", "notes", "²"]
    # A server often runs as another user.
    assert stat.S_IMODE(first.folder.stat().st_mode) == stat.S_IMODE(
        (tmp_path / "9").stat().st_mode
    )


def test_number_taken_at_the_last_moment(tmp_path, monkeypatch):
    (tmp_path / "1" / "theirs").mkdir(parents=True)
    listings = iter([[], ["1"]])
    monkeypatch.setattr(versions.os, "listdir", lambda _: next(listings))
    with versions.new_version(tmp_path) as version:
        pass
    assert version.folder.name == "2" and (tmp_path / "1" / "theirs").exists()
