"""Replaces our ops in a traced graph by calls of their fallbacks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from detops._tracing import for_edge
from detops.portable.fallbacks import FALLBACKS, NOT_FOR_EDGE, run_fallback
from detops_kernels import OPS

PREFIX = "Detops"


def nodes_of(graph: tf.compat.v1.GraphDef) -> Iterator[NodeDef]:
    """The nodes of a graph and of all its functions."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def make_portable(graph: tf.compat.v1.GraphDef) -> None:
    """Rewrites `graph`, which must hold its shapes (`add_shapes=True`), in place.

    Raises:
        ValueError: The graph holds one of our ops that has no fallback.
    """
    fallbacks = _TracedFallbacks()
    _rewrite(graph.node, {}, fallbacks)
    for function in graph.library.function:
        names = [argument.name for argument in function.signature.input_arg]
        arguments = dict(zip(names, _shapes(function, "_input_shapes"), strict=False))
        renamed = _rewrite(function.node_def, arguments, fallbacks)
        for node in function.node_def:
            node.input[:] = [renamed.get(name, name) for name in node.input]
        for output, name in list(function.ret.items()):
            function.ret[output] = renamed.get(name, name)
    graph.library.function.extend(fallbacks.library.values())


def _rewrite(nodes: Any, arguments: dict[str, Any], fallbacks: _TracedFallbacks) -> dict[str, str]:
    """Returns the new names that the outputs of the rewritten nodes have within a function."""
    by_name = {node.name: node for node in nodes}

    def shape_of(tensor: str) -> tf.TensorShape:
        """Takes "argument", "node", "node:index" or "node:output:index"."""
        name, *place = tensor.split(":")
        if name not in by_name:
            return tf.TensorShape(arguments[name])
        node = by_name[name]
        return tf.TensorShape(_shapes(node, "_output_shapes")[_output_index(node, *place)])

    ours = [node for node in nodes if node.op.startswith(PREFIX)]
    shapes = [[shape_of(name) for name in node.input if name[0] != "^"] for node in ours]
    renamed = {}
    for node, input_shapes in zip(ours, shapes, strict=True):
        op = node.op.removeprefix(PREFIX)
        _require_fallback(node, input_shapes)
        for index, output in enumerate(OPS[op].outputs):
            renamed[f"{node.name}:{output}:0"] = f"{node.name}:output:{index}"
        _make_call(node, fallbacks.of(node, input_shapes))
    return renamed


def _require_fallback(node: NodeDef, shapes: list[tf.TensorShape]) -> None:
    op, place = node.op.removeprefix(PREFIX), f"{node.op}, at {node.name}"
    if op not in FALLBACKS:
        raise ValueError(
            f"The model computes a gradient ({place}), and only forward ops have a fallback in "
            'stock ops. Export it as a SavedModel, with ops="native".'
        )
    if for_edge() and op in NOT_FOR_EDGE:
        raise ValueError(
            f"LiteRT and ONNX have no form of {NOT_FOR_EDGE[op]} ({place}). Export the model "
            "without it, or as a SavedModel."
        )
    if for_edge() and not all(shape.is_fully_defined() for shape in shapes):
        raise ValueError(
            f"For LiteRT and ONNX, an op's inputs must have fixed shapes, but one ({place}) has "
            f"{', '.join(map(str, shapes))}. Pad them, in place of selecting rows."
        )


def _shapes(owner: Any, attr: str) -> Any:
    return owner.attr[attr].list.shape if attr in owner.attr else []  # a lookup alone would add it


def _output_index(node: NodeDef, *place: str) -> int:
    index = int(place[-1]) if place else 0
    for output in _definition(node.op).output_arg if len(place) == 2 else ():
        if output.name == place[0]:
            break
        if output.type_list_attr:
            index += len(node.attr[output.type_list_attr].list.type)
        else:
            index += node.attr[output.number_attr].i if output.number_attr else 1
    return index


def _definition(op: str) -> Any:
    return tf.Graph().op_def_for_type(op)


def _make_call(node: NodeDef, fallback: Any) -> None:
    signature = fallback.function_def.signature
    for name in [name for name in node.attr if name != "_output_shapes"]:
        del node.attr[name]
    node.op = "StatefulPartitionedCall"
    node.attr["f"].func.name = signature.name
    node.attr["Tin"].list.type.extend(argument.type for argument in signature.input_arg)
    node.attr["Tout"].list.type.extend(argument.type for argument in signature.output_arg)


class _TracedFallbacks:
    """Traces each fallback once for each set of shapes, types and attributes."""

    def __init__(self) -> None:
        self.library: dict[str, Any] = {}
        self._traces: dict[Any, Any] = {}

    def of(self, node: NodeDef, shapes: list[tf.TensorShape]) -> Any:
        op = node.op.removeprefix(PREFIX)
        attrs = {name: _value(node.attr[name]) for name in OPS[op].attrs if name in node.attr}
        specs = [
            tf.TensorSpec(shape, argument.type or node.attr[argument.type_attr].type)
            for shape, argument in zip(shapes, _definition(node.op).input_arg, strict=True)
        ]
        key = op, *attrs.items(), *specs
        if key not in self._traces:
            self._traces[key] = self._trace(op, attrs, specs)
        return self._traces[key]

    def _trace(self, op: str, attrs: dict[str, Any], specs: list[tf.TensorSpec]) -> Any:
        def fallback(*inputs: tf.Tensor) -> Any:
            return run_fallback(op, **dict(zip(OPS[op].inputs, inputs, strict=True)), **attrs)

        fallback.__name__ = f"portable_{op}"
        trace = tf.function(fallback, autograph=False).get_concrete_function(*specs)
        for function in (trace.function_def, *trace.graph.as_graph_def().library.function):
            self.library[function.signature.name] = function
        return trace


def _value(attr: Any) -> Any:
    value = getattr(attr, attr.WhichOneof("value"))
    return value.decode() if isinstance(value, bytes) else value
