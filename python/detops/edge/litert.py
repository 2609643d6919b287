"""From a frozen graph to a LiteRT file of builtin ops."""

from __future__ import annotations

import collections
import io
import re
import tempfile
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.lite.python.convert import ConverterError, mlir_quantize
from tensorflow.lite.python.optimize.calibrator import Calibrator
from tensorflow.lite.tools.flatbuffer_utils import (
    convert_bytearray_to_object,
    convert_object_to_bytearray,
)

from detops.edge.extra import require
from detops.edge.graph import FrozenGraph
from detops.edge.network import Op, network_of
from detops.models import description

SUFFIX = ".tflite"
CONVOLUTIONS = {"CONV_2D", "DEPTHWISE_CONV_2D"}
# Not hard-swish, which in int8 is no faster and biases the logits.
BETWEEN_CONVOLUTIONS = {"ADD", "MAX_POOL_2D", "PAD", "RELU", "RELU6"}


def require_packages() -> None:
    require("ai_edge_litert")


def convert(frozen: FrozenGraph) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "saved_model.pb").write_bytes(_saved_model(frozen).SerializeToString())
        try:
            return tf.lite.TFLiteConverter.from_saved_model(folder).convert()
        except ConverterError as error:
            ops = re.findall(r"^(?:TF Select|Custom) ops: (.+)", str(error), re.MULTILINE)
            if not ops:
                raise ValueError(f"The model cannot be converted to LiteRT: {error}") from error
            raise ValueError(f"LiteRT has no builtin form of {', '.join(ops)}.") from error


def quantised(model: bytes, images: Sequence[np.ndarray]) -> bytes:
    interpreter = require("ai_edge_litert.interpreter").Interpreter(model_content=model)
    names = {tensor["index"]: tensor["name"] for tensor in interpreter.get_tensor_details()}
    ops = [
        Op(names[op["outputs"][0]], op["op_name"], op["inputs"], op["outputs"])
        for op in interpreter._get_ops_details()
    ]
    network = set(network_of(ops, CONVOLUTIONS, BETWEEN_CONVOLUTIONS))
    tensors = {index for op in ops if op.name in network for index in (*op.inputs, *op.outputs)}
    # The converter's own option takes these two steps, but cannot leave chosen ops in float.
    calibrated = _calibrated(model, images, tensors)
    return mlir_quantize(
        calibrated,
        denylisted_nodes={op.name for op in ops} - network,
        denylisted_ops={op.type for op in ops} - CONVOLUTIONS - BETWEEN_CONVOLUTIONS,
    )


def _calibrated(model: bytes, images: Sequence[np.ndarray], chosen: Collection[Any]) -> bytes:
    """Gives ranges to the `chosen` tensors alone, since the quantiser misses some denied ops."""
    ranges = collections.defaultdict(list)
    for image in images:
        calibrated = Calibrator(model).calibrate(lambda image=image: [[image[None]]])
        parsed = convert_bytearray_to_object(calibrated)
        main, *loops = parsed.subgraphs
        for tensor in (tensor for loop in loops for tensor in loop.tensors):
            tensor.quantization = None
        for index, tensor in enumerate(main.tensors):
            if index not in chosen:
                tensor.quantization = None
            elif tensor.quantization and tensor.quantization.min is not None:
                ranges[index].append((tensor.quantization.min, tensor.quantization.max))
    # The widest of the images' ranges would spend most levels on outliers.
    for index, each in ranges.items():
        quantization = main.tensors[index].quantization
        quantization.min, quantization.max = np.mean(each, 0)
    return convert_object_to_bytearray(parsed)


def with_description(model: bytes, text: str) -> bytes:
    """Appends a zip archive, which is how LiteRT's own tools attach files to a model."""
    file = io.BytesIO(model)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo(description.FILE), text)
    return file.getvalue()


def _saved_model(frozen: FrozenGraph) -> SavedModel:
    """Only from a SavedModel does the converter take the names of a signature."""
    saved = SavedModel(saved_model_schema_version=1)
    meta = saved.meta_graphs.add(graph_def=frozen.graph)
    meta.meta_info_def.tags.append(tf.saved_model.SERVING)
    signature = meta.signature_def["serving_default"]
    for infos, specs in (signature.inputs, frozen.inputs), (signature.outputs, frozen.outputs):
        for name, spec in specs.items():
            infos[name].name, infos[name].dtype = f"{spec.name}:0", spec.dtype.as_datatype_enum
            infos[name].tensor_shape.CopyFrom(spec.shape.as_proto())
    return saved
