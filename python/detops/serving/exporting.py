"""The one entry to every export: it checks the arguments, and chooses what the file computes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import keras

from detops.arguments import choice
from detops.models import Detector
from detops.serving.detector_signatures import detector_signatures
from detops.serving.model_signature import model_signature
from detops.serving.saved_model import export_saved_model
from detops.serving.warmup import Signature


def export(
    model: keras.Model,
    path: str | os.PathLike[str],
    *,
    ops: str = "portable",
    mix_ops: bool = False,
    input_signature: Any = None,
    warmup: Any = None,
) -> Path:
    """Writes `model` as the next version under `path`, for TensorFlow Serving.

    A detector takes encoded images through `serving_default` and uint8 ones through
    `serving_pixels`. Any other model takes and gives its own tensors, by name. The version appears
    all at once, and only after it has been loaded again and has answered its warm-up requests.

    Args:
        model: A built Keras model. It is left as it was.
        path: The local folder of the model's versions: the server's `model_base_path`.
        ops: "portable", for stock TensorFlow ops only; or "native", which is faster and needs our
            op library, whose path is printed to standard error.
        input_signature: Not for detectors. A `tf.TensorSpec` for each input, nested as the model
            takes them; a list or dict for a `call` of several arguments. By default the model's
            own inputs, with any batch size.
        warmup: Not for detectors. One batch of typical inputs, nested likewise; by default zeros.

    Returns:
        The new version's folder.

    Example:

    >>> import tempfile, keras, detops
    >>> features, rois = keras.Input((None, None, 8), name="features"), keras.Input((None, 4))
    >>> model = keras.Model([features, rois], detops.layers.ROIAlign(7)(features, rois))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export(model, folder).name, export(model, folder).name
    ('1', '2')
    """
    choice("ops", ops, ("portable", "native"))
    signatures = _signatures(model, input_signature, warmup)
    return export_saved_model(model, path, signatures, ops=ops, mix_ops=mix_ops)


def _signatures(model: keras.Model, input_signature: Any, warmup: Any) -> dict[str, Signature]:
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model, but it is {model!r}.")
    if not model.built:
        raise ValueError(f"`model` ({model.name}) must be built: call it once before export.")
    if not isinstance(model, Detector):
        return {"serving_default": model_signature(model, input_signature, warmup)}
    if input_signature is not None or warmup is not None:
        raise ValueError(
            "A detector's signatures are fixed, so it takes no `input_signature` or `warmup`."
        )
    return detector_signatures(model)
