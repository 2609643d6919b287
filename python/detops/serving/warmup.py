"""The requests that TensorFlow Serving runs before it lets a version take traffic.

They are `PredictionLog` messages. Their few fields are written directly, because the package that
defines them requires a TensorFlow of its own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf.wrappers_pb2 import BytesValue

FILE = "assets.extra/tf_serving_warmup_requests"


class Signature(NamedTuple):
    """A function of named tensors that returns named tensors, and requests to warm it up."""

    function: Any
    request: dict[str, tf.Tensor]
    request_is_a_guess: bool = False
    more_requests: Sequence[dict[str, tf.Tensor]] = ()


def write_warmup(folder: Path, requests: Sequence[tuple[str, Mapping[str, tf.Tensor]]]) -> None:
    """Each request is the name of a signature, and its inputs by name."""
    if not requests:
        return
    (folder / FILE).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(folder / FILE)) as writer:
        for signature, inputs in requests:
            writer.write(_prediction_log(signature, inputs))


def _prediction_log(signature: str, inputs: Mapping[str, tf.Tensor]) -> bytes:
    request = _field(1, _field(3, signature.encode()))  # model_spec.signature_name
    for name, tensor in inputs.items():
        value = tf.make_tensor_proto(tensor.numpy(), tensor.dtype).SerializeToString()
        request += _field(2, _field(1, name.encode()) + _field(2, value))  # inputs[name]
    return _field(6, _field(1, request))  # predict_log.request


def _field(number: int, payload: bytes) -> bytes:
    """A string or a message as field `number`: a BytesValue with another tag."""
    return bytes([number << 3 | 2]) + BytesValue(value=payload).SerializeToString()[1:]
