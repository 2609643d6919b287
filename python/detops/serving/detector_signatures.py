"""A detector's signatures: images of any size in, detections in their pixels out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from detops.arguments.assertions import after, refuse
from detops.models import Detector
from detops.serving import limits
from detops.serving.decoding import decode_image, read_headers
from detops.serving.row_detector import RowDetector
from detops.serving.warmup import Signature

Outputs = dict[str, tf.Tensor]


def detector_signatures(detector: Detector) -> dict[str, Signature]:
    detect = RowDetector(detector)
    strings = tf.TensorSpec([None], tf.string)

    # The two signatures of files share these traces.
    @tf.function(input_signature=[strings], autograph=False)
    def headers_of(files: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return read_headers(after([limits.check_count(files)], files))

    @tf.function(
        input_signature=[strings, tf.TensorSpec([None], tf.int64), strings], autograph=False
    )
    def detect_files(
        files: tf.Tensor, orientations: tf.Tensor, problems: tf.Tensor
    ) -> tuple[Outputs, tf.Tensor]:
        return detect(lambda row: decode_image(files[row], orientations[row]), problems)

    def from_good_files(images: tf.Tensor) -> Outputs:
        orientations, problems = headers_of(images)
        problems = after([limits.check_rows(problems)], problems)
        found, problems = detect_files(images, orientations, problems)
        return after([limits.check_rows(problems)], found)

    def from_any_files(images: tf.Tensor) -> Outputs:
        return _with_status(*detect_files(images, *headers_of(images)))

    def from_pixels(images: tf.Tensor) -> Outputs:
        shape = tf.shape(after([limits.check_count(images)], images), tf.int64)
        problems = limits.size_problems(tf.tile(shape[None, 1:3], [shape[0], 1]))
        return detect(lambda row: images[row], after([limits.check_rows(problems)], problems))[0]

    def from_raw(images: tf.Tensor, sizes: tf.Tensor) -> Outputs:
        def image_at(row: tf.Tensor) -> tf.Tensor:
            pixels = tf.io.decode_raw(images[row], tf.uint8)
            return tf.reshape(pixels, [sizes[row, 0], sizes[row, 1], 3])

        return _with_status(*detect(image_at, _raw_problems(images, sizes)))

    grey = tf.fill([64, 64, 3], tf.constant(128, tf.uint8))
    files = [{"images": encode(grey)[None]} for encode in (tf.io.encode_jpeg, tf.io.encode_png)]
    raw = {"images": tf.constant([grey.numpy().tobytes()]), "sizes": tf.constant([[64, 64]])}
    return {
        "serving_default": _signature(from_good_files, files, images=[None]),
        "serving_pixels": _signature(
            from_pixels, [{"images": grey[None]}], images=[*[None] * 3, 3]
        ),
        "serving_files": _signature(from_any_files, files, images=[None]),
        "serving_raw": _signature(from_raw, [raw], images=[None], sizes=[None, 2]),
    }


def _raw_problems(images: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    shape, count = tf.shape(sizes), tf.shape(images)[0]
    one_each = refuse(
        shape[0] != count,
        lambda: ["`sizes` must have a row for each of ", count, " images, but has ", shape[0], "."],
    )
    sizes = tf.cast(after([limits.check_count(images), one_each], sizes), tf.int64)
    lengths, needed = tf.cast(tf.strings.length(images), tf.int64), 3 * tf.reduce_prod(sizes, 1)
    return limits.first_problem(
        limits.size_problems(sizes),
        limits.problem(
            lengths != needed,
            *("has ", lengths, " bytes, but ", sizes[:, 1], " x ", sizes[:, 0]),
            *(" RGB pixels are ", needed, "."),
        ),
    )


def _with_status(found: Outputs, problems: tf.Tensor) -> Outputs:
    """It names no row, since a server numbers the rows of all the requests that it has merged."""
    return found | {"status": tf.where(problems == "", "ok", "The image " + problems)}


def _signature(
    function: Callable[..., Outputs], requests: list[Outputs], **shapes: Any
) -> Signature:
    """Each request holds one image, which a server's `max_batch_size` always admits."""
    first, *others = requests
    specs = [tf.TensorSpec(shape, first[name].dtype, name) for name, shape in shapes.items()]
    return Signature(tf.function(function, specs, autograph=False), first, more_requests=others)
