"""The three forms of `rois`, to and from the one that the raw ops take."""

from __future__ import annotations

import tensorflow as tf

from detops.ops import arguments, layout, ragged
from detops.ops.arguments import ArgumentValueError, TensorLike
from detops.ops.precision import refuse_autocast


class Regions:
    """A feature map and its ROIs: `(rois, 5)`, `(batch, rois, 4)`, or that ragged.

    Attributes:
        features: Channels-last.
        rois: `(1, rois, 5)` or `(batch, rois, 4)`, in float32.
    """

    def __init__(self, features: TensorLike, rois: TensorLike, data_format: str) -> None:
        self._data_format = data_format
        self.features = layout.feature_map(
            "features", arguments.floats("features", features), data_format
        )
        refuse_autocast(rois=rois)
        given = ragged.rows("rois", rois, tf.float32)
        if given.shape.rank == 1 and given.shape[0] == 0:
            given = tf.reshape(given, [0, 5])
        self._is_ragged = isinstance(given, tf.RaggedTensor)
        self._is_flat = not self._is_ragged and given.shape.rank == 2 and given.shape[1] != 0
        axes = "(rois, 5) or (batch, rois, 4)"
        if given.shape.rank is None:
            raise ArgumentValueError(f"`rois` must have shape {axes}, but its rank is unknown.")
        self._given = given if self._is_flat else ragged.with_row_shape("rois", given, [4], axes)

        width = 5 if self._is_flat else 4
        if self._given.shape[-1] not in (None, width):
            raise ArgumentValueError(f"`rois` must have shape {axes}, but it is {given.shape}.")
        if not (self._is_flat or given.shape[:1].is_compatible_with(self.features.shape[:1])):
            raise ArgumentValueError(
                f"`rois` has boxes for {given.shape[0]} images, "
                f"but `features` has {self.features.shape[0]}."
            )

        boxes = tf.cast(self._given.values if self._is_ragged else self._given, tf.float32)
        if boxes.shape[-1] is None:
            boxes = tf.ensure_shape(boxes, [*boxes.shape[:-1], width], name="columns_of_rois")
        if self._is_ragged:
            boxes = tf.concat(
                [tf.cast(ragged.images_of(self._given), tf.float32)[:, None], boxes], 1
            )
        self.rois = tf.expand_dims(boxes, 0) if self._is_flat or self._is_ragged else boxes

    def offsets(self, offsets: TensorLike | None) -> tf.Tensor:
        """Converts offsets, which have the leading axes of the ROIs, for the raw op."""
        dtype = arguments.real_type(self.features.dtype)
        if offsets is None:
            return arguments.absent(5, dtype)
        given = ragged.rows("offsets", offsets, dtype)
        if self._is_flat:
            axes = "(rois, part rows, part columns, 2 x classes)"
            given = arguments.with_rank("offsets", arguments.tensor("offsets", given), 4, axes)
        else:
            axes = "(batch, rois, part rows, part columns, 2 x classes)"
            given = ragged.with_row_shape("offsets", given, [None] * 3, axes)
            given = ragged.with_rows_of("offsets", given, "rois", self._given)

        dense = given.values if self._is_ragged else given
        if self._is_flat or self._is_ragged:
            dense = tf.expand_dims(dense, 0)
        dense = layout.channels_last(dense, self._data_format, axis=2)
        if dense.shape[-1] == 0:
            raise ArgumentValueError(f"`offsets` must have shape {axes}, but it is {given.shape}.")
        return tf.cast(dense, dtype)

    def shaped_like_rois(self, pooled: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
        """Gives a raw op's result the leading axes of the ROIs, and the features' format."""
        pooled = layout.in_format(pooled, self._data_format, axis=2)
        if self._is_ragged:
            return self._given.with_values(tf.squeeze(pooled, 0))
        return tf.squeeze(pooled, 0) if self._is_flat else pooled
