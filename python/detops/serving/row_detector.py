"""Running a detector over the rows of a call, in memory that does not grow with their number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from detops._images import resize_image
from detops.models import Detector
from detops.serving.decoding import DAMAGED

GROUP_SIZE = 8
"""The images that pass through the network at once."""


class RowDetector:
    def __init__(self, detector: Detector) -> None:
        self._size = detector.image_size[0], detector.image_size[1]
        self._names = ["", *detector.class_names]
        # Every signature shares this trace, so that the network is stored once.
        self._detect = tf.function(
            lambda images: dict(detector.detect(images)),
            [tf.TensorSpec([None, *self._size, 3])],
            autograph=False,
        )

    def __call__(
        self, image_at: Callable[[tf.Tensor], tf.Tensor], problems: tf.Tensor
    ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """Returns the detections of every row, and the problems with those of decoding added.

        Args:
            image_at: From a row's index to its uint8 image, which is empty if it is damaged.
            problems: Those of `limits`. A row that has one is not read, and has no detections.
        """
        rows = tf.cast(tf.where(problems == "")[:, 0], tf.int32)

        def add_group(start: tf.Tensor, so_far: dict[str, tf.Tensor]) -> tuple[Any, ...]:
            group = rows[start : start + GROUP_SIZE]
            images, sizes = tf.map_fn(
                lambda row: self._resized(image_at(row)),
                group,
                fn_output_signature=(tf.TensorSpec([*self._size, 3]), tf.TensorSpec([2], tf.int32)),
                parallel_iterations=2,  # each holds an image at its full size
            )
            found = self._detect(images)
            stretch = tf.gather(tf.cast(sizes, tf.float32) / self._size, [[1, 0, 1, 0]], axis=1)
            found |= {"boxes": found["boxes"] * stretch, "decoded": tf.ones_like(group)}
            whole = tf.where(sizes[:, 0] > 0)[:, 0]
            places = tf.gather(group, whole)[:, None]
            so_far = {
                name: tf.tensor_scatter_nd_update(x, places, tf.gather(found[name], whole))
                for name, x in so_far.items()
            }
            return start + GROUP_SIZE, so_far

        _, found = tf.while_loop(
            lambda start, _: start < tf.size(rows),
            add_group,
            (0, self._no_detections(tf.size(problems))),
            parallel_iterations=1,
        )
        problems = tf.where((found.pop("decoded") == 0) & (problems == ""), DAMAGED, problems)
        return found | {"names": tf.gather(self._names, found["labels"] + 1)}, problems

    def _resized(self, image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        resized = tf.cond(
            tf.size(image) > 0,
            lambda: resize_image(image, self._size),
            lambda: tf.zeros([*self._size, 3]),
        )
        return resized, tf.shape(image)[:2]

    def _no_detections(self, count: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = self._detect.get_concrete_function().structured_outputs
        padding = {
            name: tf.fill(
                [count, *x.shape[1:]], tf.constant(-1 if name == "labels" else 0, x.dtype)
            )
            for name, x in outputs.items()
        }
        return padding | {"decoded": tf.zeros([count], tf.int32)}
