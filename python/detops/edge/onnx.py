"""From a frozen graph to an ONNX file of standard ops, which OpenVINO reads too."""

from __future__ import annotations

import tempfile
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from detops.edge.extra import require
from detops.edge.graph import FrozenGraph
from detops.edge.network import Op, network_of
from detops.models import description

SUFFIX = ".onnx"
OPSET = 17
BETWEEN_CONVOLUTIONS = {"Add", "MaxPool", "Relu"}


def require_packages() -> None:
    for package in ("onnx", "onnxruntime", "tf2onnx"):
        require(package)


def convert(frozen: FrozenGraph) -> bytes:
    tf2onnx = require("tf2onnx")
    if shared := frozen.inputs.keys() & frozen.outputs.keys():
        raise ValueError(f"In ONNX, an input and an output cannot share the name {min(shared)!r}.")
    inputs, outputs = (
        {f"{spec.name}:0": name for name, spec in specs.items()}
        for specs in (frozen.inputs, frozen.outputs)
    )
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen.graph, name="")
    handlers = {"Erfc": _erfc, "SelectV2": _where} | dict.fromkeys(
        ["IsFinite", "IsInf", "IsNan"], _by_comparison
    )
    converted = tf2onnx.tfonnx.process_tf_graph(
        graph,
        continue_on_error=True,  # so that all unknown ops can be named
        opset=OPSET,
        custom_op_handlers={op: (handler, []) for op, handler in handlers.items()},
        input_names=list(inputs),
        output_names=list(outputs),
        tensors_to_rename=inputs | outputs,
    )
    model = tf2onnx.optimizer.optimize_graph(converted, catch_errors=False).make_model(
        "Exported by detops"
    )

    for body in list(_graphs(model.graph))[1:]:
        _copy_unchanged_outputs(body)
    return _serialised(model)


def quantised(model: bytes, images: Sequence[np.ndarray]) -> bytes:
    onnx, quantization = require("onnx"), require("onnxruntime.quantization")
    feeds = ({"images": image[None]} for image in images)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        file.write_bytes(model)
        quantization.quant_pre_process(file, file, skip_symbolic_shape=True)
        ops = [Op(x.name, x.op_type, x.input, x.output) for x in onnx.load(file).graph.node]
        quantization.quantize_static(
            file,
            file,
            types.SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv", *BETWEEN_CONVOLUTIONS],
            nodes_to_quantize=network_of(ops, {"Conv"}, BETWEEN_CONVOLUTIONS),
            per_channel=True,
            reduce_range=True,  # On x86 without VNNI, sums overflow if weights use all 8 bits.
            activation_type=quantization.QuantType.QUInt8,
            # The mean of the images' ranges. The widest would spend most levels on outliers.
            extra_options={"CalibMovingAverage": True},
        )
        return _serialised(onnx.load(file))


def with_description(model: bytes, text: str) -> bytes:
    """Messages that are joined are merged."""
    entry = {"key": description.FILE, "value": text}
    return model + require("onnx").ModelProto(metadata_props=[entry]).SerializeToString()


def _serialised(model: Any) -> bytes:
    """Refuses a model with other than standard ops."""
    ops = {node.op_type for graph in _graphs(model.graph) for node in graph.node}
    if unknown := sorted(op for op in ops if not require("onnx").defs.has(op)):
        raise ValueError(f"ONNX has no standard form of {', '.join(unknown)}.")
    # The converter and the quantiser list domains that they do not use.
    model.ClearField("opset_import")
    model.opset_import.add(version=OPSET)
    return model.SerializeToString()


def _where(graph: Any, node: Any, *_: Any) -> None:
    """The converter's own multiplies by the condition, which lets NaN through."""
    node.type = "Where"


def _erfc(graph: Any, node: Any, *_: Any) -> None:
    """GELU uses it, and the converter lacks it."""
    erf = graph.make_node("Erf", node.input).output[0]
    node.type = "Sub"
    graph.replace_inputs(node, [_constant(graph, node, 1), erf])


def _constant(graph: Any, node: Any, value: float) -> str:
    """A number of the type of `node`'s input."""
    dtype = require("tf2onnx").utils.map_onnx_to_numpy_type(graph.get_dtype(node.input[0]))
    return graph.make_const(f"{node.name}_constant", np.array(value, dtype)).output[0]


def _by_comparison(graph: Any, node: Any, *_: Any) -> None:
    """OpenVINO 2026.5 gives wrong results where it fuses IsNaN or IsInf with logical ops."""
    inputs = [graph.make_node("Abs", node.input).output[0], _constant(graph, node, np.inf)]
    if node.type == "IsNan":
        inputs = graph.make_node("LessOrEqual", inputs).output
    node.type = {"IsFinite": "Less", "IsInf": "Equal", "IsNan": "Not"}[node.type]
    graph.replace_inputs(node, inputs)


def _copy_unchanged_outputs(body: Any) -> None:
    """OpenVINO refuses a loop whose body has one value as an input and as an output."""
    inputs = {value.name for value in body.input}
    for value in body.output:
        if value.name in inputs:
            body.node.add(op_type="Identity", input=[value.name], output=[f"{value.name}_copy"])
            value.name += "_copy"


def _graphs(graph: Any) -> Iterator[Any]:
    """`graph`, and then the bodies of its loops and branches."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)
