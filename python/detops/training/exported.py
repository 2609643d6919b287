"""An exported detector in the runtime that it is shipped to, for `Predictor` and `evaluate`."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from detops._files import versions_in
from detops.arguments import TensorLike, refuse_unused
from detops.edge import runtimes
from detops.models import description
from detops.models.files import holds_model
from detops.models.heads import decode_heads

SAVED_MODEL = "saved_model.pb"


class ExportedDetector:
    """Loads what `detops.export` wrote of an `SSD` or an `RFCN`.

    It has the attributes that the export records, such as `class_names` and `image_size`. They
    cannot change, as the file holds their effects. Raw heads are decoded by them.

    Args:
        path: A `.tflite` or `.onnx` file, a SavedModel's folder, or the folder that one was
            exported to. Of several versions, that takes the newest.
        runtime: "litert" for a `.tflite` file; "onnxruntime", the default, or "openvino" for ONNX.
        threads: How many the runtime may use; by default one for each core.
    """

    def __init__(
        self, path: str | os.PathLike[str], runtime: str | None = None, threads: int | None = None
    ) -> None:
        if (file := find_export(Path(path))) is None or not file.is_file():
            raise FileNotFoundError(f"There is no exported model at {path}.")
        try:
            if file.name == SAVED_MODEL:
                refuse_unused("on a SavedModel", runtime=(runtime, None), threads=(threads, None))
                self._session = _saved_model(file.parent)
            else:
                model = file.read_bytes()
                self._session = runtimes.load(model, file.suffix.lower(), runtime, threads)
            if self._session.description is None:
                raise ValueError("It does not say that it is a detector. Export the model again.")
            self.description = description.Description.from_json(self._session.description)
        except ValueError as error:
            raise ValueError(f"{file} cannot be used. {error}") from error
        # A SavedModel resizes images itself.
        self.input_size = None if file.name == SAVED_MODEL else self.description.image_size

    def __getattr__(self, name: str) -> Any:
        if name not in description.Description._fields:
            raise AttributeError(f"An ExportedDetector has no `{name}`.")
        return getattr(self.description, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in description.Description._fields:
            raise AttributeError(f"`{name}` is part of the export, and cannot change.")
        super().__setattr__(name, value)

    def detect(self, images: TensorLike) -> dict[str, np.ndarray]:
        """Takes and returns what `Detector.detect` does."""
        each = [self._session.run({"images": x[None]}) for x in np.asarray(images, np.float32)]
        outputs = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        if "logits" in outputs:
            heads = [outputs[name] for name in ("anchors", "deltas", "logits")]
            return {name: x.numpy() for name, x in decode_heads(heads, self.description).items()}
        return outputs


def find_export(path: Path) -> Path | None:
    """The exported file that `path` means, or None if it means a Keras model or nothing."""
    if not path.is_dir():
        return (
            path if path.suffix.lower() in runtimes.RUNTIMES or path.name == SAVED_MODEL else None
        )
    if holds_model(path):
        return None
    files = [path / f"model{suffix}" for suffix in runtimes.RUNTIMES]
    files += [folder / SAVED_MODEL for folder in (path, *versions_in(path)[:1])]
    if len(found := [file for file in files if file.is_file()]) > 1:
        raise ValueError(f"{path} holds several exports. Name one: {', '.join(map(str, found))}.")
    return found[0] if found else None


def _saved_model(folder: Path) -> runtimes.Session:
    text = folder / "assets.extra" / description.FILE
    try:
        loaded = tf.saved_model.load(str(folder))
    except Exception as error:  # TensorFlow passes on whatever a damaged part raises.
        raise ValueError(f"TensorFlow cannot load it: {str(error)[:300]}") from error

    def run(inputs: runtimes.Arrays) -> runtimes.Arrays:
        pixels = np.round(inputs["images"]).astype(np.uint8)
        try:
            return loaded.signatures["serving_pixels"](images=pixels)
        except tf.errors.InvalidArgumentError as error:
            reason = error.message.partition("assertion failed: [")[2].partition("]\n")[0]
            raise ValueError(f"{folder} refuses an image: {reason or error.message}") from error

    return runtimes.Session(run, text.read_text() if text.exists() else None)
