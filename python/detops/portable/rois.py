"""Reading the `rois` tensor: `(1, rois, 1 + coordinates)` or `(batch, rois, coordinates)`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Self

import tensorflow as tf

from detops._tracing import for_edge
from detops.arguments import sizes
from detops.arguments.assertions import after, refuse, require_shape
from detops.portable.arithmetic import all_finite, index_type
from detops.portable.taps import with_nan_rows


class Rois:
    """The rows of all lists in one, checked.

    An edge runtime cannot raise an error, so there a bad row is pooled as padding and gives NaN.

    Attributes:
        images: `(count,)`; -1 for padding.
        boxes: `(count, coordinates)`; zeros for padding.
    """

    def __init__(
        self, function: str, rois: tf.Tensor, features: tf.Tensor, coordinates: int = 4
    ) -> None:
        self._function = function
        self._lists, self._length, width = sizes(rois, tf.int64)
        self._indexed = rois.shape[-1] == 1 + coordinates
        self._rows: tf.Tensor | None = None
        batch = sizes(features, tf.int64)[0]
        self.count = self._lists * self._length
        self._refused = tf.zeros([self.count], tf.bool)

        if self._indexed:
            rows = tf.reshape(rois, [self.count, width])
            images, boxes = rows[:, 0], rows[:, 1:]
            known = (images >= -1) & (images < tf.cast(batch, tf.float32))
            check = self.refuse(
                ~(known & (images == tf.floor(images))),
                lambda row: [
                    *(" has the image index ", images[row], ", but it must be -1 (padding) or "),
                    *("a whole number below the batch size, ", batch, "."),
                ],
            )
        else:
            check = require_shape(function, "rois", rois, [batch, self._length, coordinates])
            boxes = tf.reshape(after([check], rois), [self.count, coordinates])
            images = tf.range(self.count, dtype=index_type()) // tf.cast(self._length, index_type())

        self.images = tf.cast(after([check], images), index_type())
        finite = self.refuse(
            (self.images >= 0) & ~all_finite(boxes),
            lambda row: [" must be finite, but its box is ", boxes[row], "."],
        )
        self.images = tf.where(self._refused, tf.constant(-1, index_type()), self.images)
        self.boxes = tf.where(self.images[:, None] >= 0, after([finite], boxes), 0.0)

    def subset(self, rows: tf.Tensor) -> Self:
        """Some of the rows. Errors still name each by its place among all."""
        chosen = copy.copy(self)
        chosen._rows, chosen.count = rows, tf.size(rows, tf.int64)
        chosen.images, chosen.boxes = tf.gather(self.images, rows), tf.gather(self.boxes, rows)
        return chosen

    def masked(self, chosen: tf.Tensor) -> Self:
        """All the rows, with those that are not `chosen` as padding."""
        masked = copy.copy(self)
        masked.images = tf.where(chosen, self.images, tf.constant(-1, index_type()))
        masked.boxes = tf.where(chosen[:, None], self.boxes, 0.0)
        return masked

    def refuse(self, bad: tf.Tensor, describe: Callable[[tf.Tensor], list[Any]]) -> tf.Tensor:
        """A check whose message starts by naming the first bad row."""

        def message(index: tf.Tensor) -> list[Any]:
            row = index if self._rows is None else self._rows[index]
            place = (
                [row] if self._indexed else [row % self._length, " of image ", row // self._length]
            )
            return [f"{self._function}: `rois` row ", *place, *describe(index)]

        if for_edge():
            self._refused |= bad
        return refuse(bad, message)

    def listed(self, pooled: tf.Tensor, *bins: Any) -> tf.Tensor:
        """Gives `pooled` the shape `(lists, rois, *bins)`."""
        if for_edge():
            pooled = with_nan_rows(tf.reshape(pooled, [self.count, -1]), self._refused)
        return tf.reshape(pooled, [self._lists, self._length, *bins])
