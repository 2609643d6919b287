"""The last changes to a SavedModel's graph, and the check that a server can run it."""

from __future__ import annotations

from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import meta_graph

from detops.portable import make_portable
from detops.portable.rewriting import PREFIX, nodes_of
from detops.serving.native import require_ops_at_load

PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}

# TensorFlow Serving is built without XLA, and the gradients that these name are not saved.
DROPPED_ATTRS = ("_XlaMustCompile", "_XlaCompile", "_XlaScope", "_gradient_op_type")


def finish_graph(folder: Path, portable: bool) -> None:
    """Rewrites the SavedModel in `folder`, and refuses it if it holds an op that a server lacks."""
    file = folder / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    (meta,) = saved.meta_graphs
    graph = meta.graph_def
    if portable:
        make_portable(graph)
    for owner in (*nodes_of(graph), *graph.library.function):
        for name in DROPPED_ATTRS:
            if name in owner.attr:
                del owner.attr[name]

    foreign = sorted(op for op in foreign_ops(graph) if portable or not op.startswith(PREFIX))
    if any(portable or op in PYTHON_OPS for op in foreign):
        raise ValueError(
            f"`model` uses ops that TensorFlow Serving cannot run: {', '.join(foreign)}. Rewrite "
            "the layers that call Python, XLA or another op library in TensorFlow's own ops."
        )

    require_ops_at_load(graph)

    # As tf.saved_model.save does, so that a server older than an attribute still loads the graph.
    meta_graph.strip_graph_default_valued_attrs(meta)
    meta.meta_info_def.stripped_op_list.CopyFrom(meta_graph.stripped_op_list_for_graph(graph))
    file.write_bytes(saved.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # optional, and of the graph as it was


def foreign_ops(graph: tf.compat.v1.GraphDef) -> set[str]:
    """The ops in a graph or its functions that call Python or XLA, or are not TensorFlow's."""
    functions = {function.signature.name for function in graph.library.function}
    return {
        op
        for op in {node.op for node in nodes_of(graph)} - functions
        if op in PYTHON_OPS or op.startswith("Xla") or not hasattr(tf.raw_ops, op)
    }
