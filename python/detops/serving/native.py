"""Keeping a native version from displacing a working one on a server that lacks our ops."""

from __future__ import annotations

from pathlib import Path

import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

from detops._files import versions_in
from detops.portable.rewriting import PREFIX, nodes_of


def require_ops_at_load(graph: tf.compat.v1.GraphDef) -> None:
    """Adds to `graph` a node, which never runs, of each of our ops that its functions use.

    Loading looks up the ops of the graph's own nodes, but a function's only at its first call.
    """
    for op, used in sorted(_our_nodes(graph).items()):
        name = f"required_ops/{op}"
        inputs = {f"{name}/input_{n}": dtype for n, dtype in enumerate(_input_types(used))}
        for placeholder, dtype in inputs.items():
            graph.node.add(name=placeholder, op="Placeholder").attr["dtype"].type = dtype
        attrs = {key: value for key, value in used.attr.items() if not key.startswith("_")}
        graph.node.add(name=name, op=op, input=list(inputs), attr=attrs)


def check_not_among_portable(version: Path, base: Path) -> None:
    """Refuses the new `version` if it needs our ops, and a version under `base` does not."""
    if _is_portable(version):
        return
    if portable := next(filter(_is_portable, versions_in(base)), None):
        raise ValueError(
            f'`ops` is "native", but {portable} is portable, and a stock server of that folder '
            "cannot load a native version. Export to another folder, or pass `mix_ops=True` "
            "(--mix-ops) if the server has our ops."
        )


def _is_portable(version: Path) -> bool:
    """By its graph, which every release's exports have. False for what is no SavedModel."""
    try:
        graphs = SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs
    except (OSError, DecodeError):
        return False
    return any(not _our_nodes(meta.graph_def) for meta in graphs)


def _our_nodes(graph: tf.compat.v1.GraphDef) -> dict[str, NodeDef]:
    return {node.op: node for node in nodes_of(graph) if node.op.startswith(PREFIX)}


def _input_types(node: NodeDef) -> list[int]:
    definition = op_def_registry.get(node.op)
    attrs = {attr.name: attr.default_value for attr in definition.attr} | dict(node.attr)
    return [
        argument.type or attrs[argument.type_attr].type
        for argument in definition.input_arg
        for _ in range(attrs[argument.number_attr].i if argument.number_attr else 1)
    ]
