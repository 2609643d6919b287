"""From a Keras model to a LiteRT or ONNX file that has been seen to run."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from detops._files import OwnFiles, local_folder
from detops._images import resize_image
from detops.edge import litert, onnx, runtimes
from detops.edge.graph import freeze
from detops.models import Detector
from detops.models.description import describe
from detops.models.sublayers import without_mixed_precision
from detops.serving.disk_errors import full_disk_as_os_error
from detops.serving.warmup import Signature

FORMATS: dict[str, Any] = {"litert": litert, "onnx": onnx}
CALIBRATION_IMAGES = 100


def export_edge_file(
    model: keras.Model,
    path: str | os.PathLike[str],
    format: str,
    signature: Signature,
    int8: Iterable[Any] | None,
) -> Path:
    """Writes the file into the folder `path`, once it has run in its runtime."""
    target = FORMATS[format]
    folder, name = local_folder(path), f"model{target.SUFFIX}"
    if folder.suffix.lower() in runtimes.RUNTIMES:
        raise NotADirectoryError(f"`path` must be the folder for {name}, but it is {path}.")
    OwnFiles(folder).require_free(name)
    target.require_packages()
    images = None if int8 is None else _calibration_images(int8, model.image_size)

    inputs = {name: tf.TensorSpec.from_tensor(x, name) for name, x in _request(signature).items()}
    with without_mixed_precision(model), full_disk_as_os_error(tempfile.gettempdir()):
        contents = target.convert(freeze(signature.function.python_function, inputs))
    if images is not None:
        contents = target.quantised(contents, images)
    if isinstance(model, Detector):
        contents = target.with_description(contents, describe(model).to_json())

    try:
        request = {name: np.asarray(x) for name, x in signature.request.items()}
        runtimes.load(contents, target.SUFFIX).run(request)
    except Exception as error:  # Each runtime has types of its own.
        raise ValueError(f"The exported model does not run: {error}") from error
    with full_disk_as_os_error(path), OwnFiles(folder).writing(name) as draft:
        draft.write_bytes(contents)
    return folder / name


def fixed_detector_signature(detector: Detector, raw_heads: bool) -> Signature:
    """One image at the detector's own size."""
    method = detector.raw_heads if raw_heads else detector.detect
    grey = tf.fill([1, *detector.image_size, 3], 128.0)
    spec = tf.TensorSpec.from_tensor(grey, "images")
    return Signature(tf.function(lambda images: method(images), [spec]), {"images": grey})


def _request(signature: Signature) -> dict[str, tf.Tensor]:
    """The request, whose shapes become the file's. Of a guess, only a batch of one may be kept."""
    for spec in signature.function.input_signature if signature.request_is_a_guess else ():
        if None in spec.shape.as_list()[1:]:
            raise ValueError(
                f"LiteRT and ONNX files have fixed shapes, but the input `{spec.name}` has shape "
                f"{spec.shape}. Give its sizes in `input_signature`, or an example as `warmup`."
            )
    return signature.request


def _calibration_images(images: Iterable[Any], size: tuple[int, int]) -> list[np.ndarray]:
    if isinstance(images, str | os.PathLike) or not isinstance(images, Iterable):
        raise TypeError(f"`int8` must list RGB images as arrays, but it is {images!r}.")
    resized = []
    for image in map(np.asarray, itertools.islice(images, CALIBRATION_IMAGES)):
        if image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise ValueError(
                f"`int8` must list arrays (height, width, 3), but one has shape {image.shape}."
            )
        resized.append(resize_image(image, size).numpy())
    if not resized:
        raise ValueError("`int8` must list images to calibrate on, but it is empty.")
    if not 1 < (brightest := np.max(resized)) < 256:
        raise ValueError(f"`int8` must list images from 0 to 255, but they reach {brightest}.")
    return resized
