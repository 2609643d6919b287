"""From a Keras model to a checked SavedModel in a numbered folder."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

import detops_kernels
from detops.models import Detector, description
from detops.serving.disk_errors import full_disk_as_os_error
from detops.serving.graph_file import finish_graph
from detops.serving.native import check_not_among_portable
from detops.serving.versions import check_base, new_version
from detops.serving.warmup import Signature, write_warmup

OP_LIBRARY = detops_kernels.LIBRARY_DIR / "libdetops_ops.so"
"""What a program must load before a native SavedModel. `libdetops_kernels.so` goes with it."""


def export_saved_model(
    model: keras.Model,
    path: str | os.PathLike[str],
    signatures: dict[str, Signature],
    *,
    ops: str,
    mix_ops: bool,
) -> Path:
    """Writes the next version under `path`, and returns its folder."""
    check_base(path)

    archive = keras.export.ExportArchive()
    archive.track(model)
    for name, signature in signatures.items():
        archive.add_endpoint(name, _traced_once(signature.function))

    with full_disk_as_os_error(path), new_version(Path(path)) as version:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        archive.write_out(str(version.folder), options, verbose=False)
        finish_graph(version.folder, portable=ops == "portable")
        if ops == "native" and not mix_ops:
            check_not_among_portable(version.folder, Path(path))
        if isinstance(model, Detector):
            _write_description(version.folder, model)
        write_warmup(version.folder, _answered_requests(version.folder, signatures))
    if ops == "native":
        print(f"{version.folder} needs the op library {OP_LIBRARY}", file=sys.stderr)
    return version.folder


def _traced_once(function: Any) -> Any:
    """Saving traces an endpoint again, and would store a second copy of all that it calls."""
    trace = function.get_concrete_function()
    call = functools.wraps(function.python_function)(lambda *args, **kwargs: trace(*args, **kwargs))
    endpoint = tf.function(call, function.input_signature, autograph=False)
    endpoint.get_concrete_function()
    return endpoint


def _write_description(folder: Path, detector: Detector) -> None:
    file = folder / "assets.extra" / description.FILE
    file.parent.mkdir(exist_ok=True)
    file.write_text(description.describe(detector).to_json())


def _answered_requests(folder: Path, signatures: dict[str, Signature]) -> list[tuple[str, Any]]:
    """Tries the warm-up requests on the saved copy: a server drops a model that fails one."""
    loaded = _load(folder)
    answered = []
    for name, signature in signatures.items():
        requests = [signature.request, *signature.more_requests]
        try:
            for request in requests:
                loaded.signatures[name](**request)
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
                stacklevel=4,
            )
        else:
            answered += [(name, request) for request in requests]
    return answered


def _load(folder: Path) -> Any:
    return tf.saved_model.load(str(folder))
