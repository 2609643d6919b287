"""A detector's signatures: images of any size in, detections in their pixels out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from detops._images import resize_image
from detops.arguments.assertions import after
from detops.models import Detector
from detops.serving import limits
from detops.serving.decoding import checked_files, decode_image
from detops.serving.warmup import Signature


def detector_signatures(detector: Detector) -> dict[str, Signature]:
    size = detector.image_size[0], detector.image_size[1]
    names = ["", *detector.class_names]

    # Both signatures share this trace, so that the network is stored once.
    @tf.function(
        input_signature=[tf.TensorSpec([None, *size, 3]), tf.TensorSpec([None, 2], tf.int32)],
        autograph=False,
    )
    def detect(images: tf.Tensor, original_sizes: tf.Tensor) -> dict[str, tf.Tensor]:
        found = dict(detector.detect(images))
        stretch = tf.gather(tf.cast(original_sizes, tf.float32) / size, [[1, 0, 1, 0]], axis=1)
        return found | {
            "boxes": found["boxes"] * stretch,
            "names": tf.gather(names, found["labels"] + 1),
        }

    def detect_each(items: tf.Tensor, to_image: Callable[..., tf.Tensor]) -> dict[str, tf.Tensor]:
        def prepare(item: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            image = to_image(item)
            return resize_image(image, size), tf.shape(image)[:2]

        # Each turn of the loop holds an image at its full size.
        resized, sizes = tf.map_fn(
            prepare,
            items,
            fn_output_signature=(tf.TensorSpec([*size, 3]), tf.TensorSpec([2], tf.int32)),
            parallel_iterations=2,
        )
        return detect(resized, sizes)

    def from_files(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return detect_each(checked_files(images), decode_image)

    def from_pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        shape = tf.shape(after([limits.check_count(images)], images), tf.int64)
        within = limits.check_sizes(tf.tile(shape[None, 1:3], [shape[0], 1]))
        return detect_each(after([within], images), tf.identity)

    grey = tf.fill([64, 64, 3], tf.constant(128, tf.uint8))
    files = tf.stack([tf.io.encode_jpeg(grey), tf.io.encode_png(grey)])
    return {
        "serving_default": _of_images(from_files, [None], files),
        "serving_pixels": _of_images(from_pixels, [None, None, None, 3], grey[None]),
    }


def _of_images(
    function: Callable[..., Any], shape: list[int | None], images: tf.Tensor
) -> Signature:
    spec = tf.TensorSpec(shape, images.dtype, "images")
    return Signature(tf.function(function, [spec], autograph=False), {"images": images})
