"""From a function of a Keras model to a frozen graph of fixed shapes and stock ops."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.grappler.tf_optimizer import OptimizeGraph

from detops._tracing import tracing_for_edge
from detops.portable import make_portable
from detops.portable.rewriting import nodes_of

# The first would turn loops into a form that the converters take badly. The others keep a function
# from being inlined, as Keras's grouped convolution is kept.
DROPPED_ATTRS = ("_lower_using_switch_merge", "_XlaMustCompile", "_noinline")


class FrozenGraph(NamedTuple):
    """A graph with specs by their public names. A spec's own name is that of its node."""

    graph: tf.compat.v1.GraphDef
    inputs: dict[str, tf.TensorSpec]
    outputs: dict[str, tf.TensorSpec]


def freeze(
    function: Callable[..., dict[str, Any]], inputs: dict[str, tf.TensorSpec]
) -> FrozenGraph:
    """Traces `function`, which takes the `inputs` in order. Its variables become constants."""
    with tracing_for_edge():
        trace = tf.function(function, list(inputs.values())).get_concrete_function()
        frozen = convert_variables_to_constants_v2(trace, lower_control_flow=False)
        with tf.Graph().as_default() as graph:
            fed = [tf.compat.v1.placeholder(x.dtype, x.shape, _node(n)) for n, x in inputs.items()]
            results = tf.import_graph_def(
                frozen.graph.as_graph_def(),
                {old.name: new for old, new in zip(frozen.inputs, fed, strict=True)},
                [tensor.name for tensor in frozen.outputs],
                name="model",
            )
            results = tf.nest.pack_sequence_as(trace.structured_outputs, results)
            outputs = {name: tf.identity(x, _node(name)) for name, x in results.items()}

        # Folding first gives our ops the shapes that depend on arithmetic.
        ends = [tensor.op.name for tensor in (*fed, *outputs.values())]
        graph_def = _folded(graph.as_graph_def(), ends).as_graph_def(add_shapes=True)
        make_portable(graph_def)
    graph = _folded(graph_def, ends)

    def specs(names: Iterable[str], tensors: Iterable[tf.Tensor]) -> dict[str, tf.TensorSpec]:
        found = (graph.get_tensor_by_name(tensor.name) for tensor in tensors)
        return dict(zip(names, map(tf.TensorSpec.from_tensor, found), strict=True))

    graph_def = graph.as_graph_def(add_shapes=True)
    _rename_functions(graph_def)
    return FrozenGraph(graph_def, specs(inputs, fed), specs(outputs, outputs.values()))


def _rename_functions(graph: tf.compat.v1.GraphDef) -> None:
    """tf2onnx registers them with TensorFlow, which still has others under their traced names."""
    for function in graph.library.function:
        function.signature.name += "_frozen"
    for node in nodes_of(graph):
        for value in node.attr.values():
            if value.HasField("func"):
                value.func.name += "_frozen"


def _node(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII).strip("_") or "tensor"


def _folded(graph_def: tf.compat.v1.GraphDef, ends: list[str]) -> tf.Graph:
    """Inlines functions, folds constants, and drops what the outputs do not need."""
    meta = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta.collection_def["train_op"].node_list.value.extend(ends)
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers[:] = ["function", "debug_stripper", "constfold", "dependency", "pruning"]
    options.min_graph_nodes = -1
    for owner in (*nodes_of(meta.graph_def), *meta.graph_def.library.function):
        for name in DROPPED_ATTRS:
            owner.attr.pop(name, None)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(OptimizeGraph(config, meta), name="")
    return graph
