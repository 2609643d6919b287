"""From a Keras model to a checked SavedModel in a numbered folder."""

from __future__ import annotations

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

import detops_kernels
from detops.arguments import choice
from detops.models import Detector
from detops.serving.detector_signatures import detector_signatures
from detops.serving.graph_file import finish_graph
from detops.serving.model_signature import model_signature
from detops.serving.versions import check_base, new_version
from detops.serving.warmup import Signature, write_warmup

OP_LIBRARY = detops_kernels.LIBRARY_DIR / "libdetops_ops.so"
"""What a program must load before a native SavedModel. `libdetops_kernels.so` goes with it."""


def export(
    model: keras.Model,
    path: str | os.PathLike[str],
    *,
    ops: str = "portable",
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
    check_base(path)
    signatures = _signatures(model, input_signature, warmup)

    archive = keras.export.ExportArchive()
    archive.track(model)
    for name, signature in signatures.items():
        signature.function.get_concrete_function()
        archive.add_endpoint(name, signature.function)

    with new_version(Path(path)) as version:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        archive.write_out(str(version.folder), options, verbose=False)
        finish_graph(version.folder, portable=ops == "portable")
        write_warmup(version.folder, _answered_requests(version.folder, signatures))
    if ops == "native":
        print(f"{version.folder} needs the op library {OP_LIBRARY}", file=sys.stderr)
    return version.folder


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


def _answered_requests(folder: Path, signatures: dict[str, Signature]) -> dict[str, Any]:
    """Tries the warm-up requests on the saved copy: a server drops a model that fails one."""
    loaded = _load(folder)
    answered = {}
    for name, signature in signatures.items():
        try:
            loaded.signatures[name](**signature.request)
        except tf.errors.OpError as error:
            # The line before the names of the nodes, and after any traceback.
            reason = error.message.partition("\n\t [[")[0].rpartition("\n")[2]
            if not signature.request_is_a_guess:
                raise ValueError(
                    f"The exported model fails its warm-up request: {reason}"
                ) from error
            warnings.warn(
                f"The model is exported without a warm-up request, since it refuses zeros: "
                f"{reason} Pass typical inputs as `warmup`.",
                stacklevel=3,
            )
        else:
            answered[name] = signature.request
    return answered


def _load(folder: Path) -> Any:
    return tf.saved_model.load(str(folder))
