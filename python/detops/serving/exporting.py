"""The one entry to every export: it checks the arguments, and chooses what the file computes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras

from detops.arguments import choice, flag, refuse_unused
from detops.models import Detector
from detops.serving.detector_signatures import detector_signatures
from detops.serving.edge_files import FORMATS, export_edge_file, fixed_detector_signature
from detops.serving.model_signature import model_signature
from detops.serving.saved_model import export_saved_model


def export(
    model: keras.Model,
    path: str | os.PathLike[str],
    *,
    format: str = "saved_model",
    ops: str = "portable",
    mix_ops: bool = False,
    raw_heads: bool = False,
    int8: Iterable[Any] | None = None,
    input_signature: Any = None,
    warmup: Any = None,
) -> Path:
    """Writes `model` for TensorFlow Serving, LiteRT, ONNX Runtime or OpenVINO.

    A detector's SavedModel takes files or pixels of any size, and its other formats take one image
    at its `image_size`. Any other model takes and gives its own tensors, by name. The result
    appears all at once, and only after it has been loaded again and has run.

    Args:
        model: A built Keras model. It is left as it was.
        path: A local folder. For a SavedModel it holds the versions, as a server's
            `model_base_path` does.
        format: "saved_model", for the next version under `path`; "litert", for `model.tflite`; or
            "onnx", for `model.onnx`. The last two need the `export` extra.
        ops: For a SavedModel: "portable", for stock TensorFlow ops only; or "native", which is
            faster and needs our op library, whose path is printed to standard error.
        mix_ops: Add a native version though `path` has portable ones.
        raw_heads: For a detector in LiteRT or ONNX: give what `Detector.raw_heads` does.
        int8: For a detector in LiteRT or ONNX: quantise its network, calibrated on the first 100
            of these typical images. They are RGB arrays from 0 to 255, of any sizes.
        input_signature: Not for detectors. A `tf.TensorSpec` for each input, nested as the model
            takes them; a list or dict for a `call` of several arguments. By default the model's
            own inputs, with any batch size.
        warmup: Not for detectors. One batch of typical inputs, nested likewise; by default zeros.
            LiteRT and ONNX files are fixed to its shapes, or else to a batch of one.

    Returns:
        The new version's folder, or the file.

    Example:

    >>> import tempfile, keras, detops
    >>> features, rois = keras.Input((None, None, 8), name="features"), keras.Input((None, 4))
    >>> model = keras.Model([features, rois], detops.layers.ROIAlign(7)(features, rois))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export(model, folder).name, export(model, folder).name
    ('1', '2')
    """
    choice("format", format, ("saved_model", *FORMATS))
    choice("ops", ops, ("portable", "native"))
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model, but it is {model!r}.")
    if not model.built:
        raise ValueError(f"`model` ({model.name}) must be built: call it once before export.")
    if isinstance(model, Detector) and (input_signature is not None or warmup is not None):
        raise ValueError(
            "A detector's signatures are fixed, so it takes no `input_signature` or `warmup`."
        )
    is_for_edge = format != "saved_model"
    if (flag("raw_heads", raw_heads) or int8 is not None) and not (
        is_for_edge and isinstance(model, Detector)
    ):
        raise ValueError(
            '`raw_heads` and `int8` are for an SSD or an RFCN in the format "litert" or "onnx", '
            f'but this is a {type(model).__name__} in "{format}".'
        )

    if is_for_edge:
        refuse_unused(f'in the format "{format}"', ops=(ops, "portable"), mix_ops=(mix_ops, False))
        if isinstance(model, Detector):
            signature = fixed_detector_signature(model, raw_heads)
        else:
            signature = model_signature(model, input_signature, warmup)
        return export_edge_file(model, path, format, signature, int8)
    if isinstance(model, Detector):
        signatures = detector_signatures(model)
    else:
        signatures = {"serving_default": model_signature(model, input_signature, warmup)}
    return export_saved_model(model, path, signatures, ops=ops, mix_ops=mix_ops)
