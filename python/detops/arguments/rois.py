"""The arguments of the ROI ops. `rois` is `(rois, 5)`, `(batch, rois, 4)`, or that ragged."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from detops.arguments import cheap
from detops.arguments.errors import ArgumentValueError
from detops.arguments.per_image import Rows, rows, with_row_shape, with_rows_of
from detops.arguments.precision import refuse_autocast
from detops.arguments.shapes import agree, feature_map, with_rank
from detops.arguments.shuffling import refuse_shuffled_rois
from detops.arguments.tensors import TensorLike, floats, real_type, tensor


class RoiInputs(NamedTuple):
    """Checked tensors, still in the caller's layout and form of `rois`."""

    features: tf.Tensor
    rois: tf.Tensor | tf.RaggedTensor  # float32
    offsets: tf.Tensor | tf.RaggedTensor | None  # with the leading axes of `rois`
    data_format: str


def roi_inputs(
    features: TensorLike, rois: TensorLike, data_format: str, offsets: TensorLike | None = None
) -> RoiInputs:
    """Checks the tensors of a ROI op against each other."""
    features = feature_map("features", floats("features", features), data_format)
    rois = regions(rois, features)
    if offsets is not None:
        offsets = _offsets(offsets, rois, real_type(features.dtype), data_format)
    return RoiInputs(features, rois, offsets, data_format)


def regions(value: TensorLike, features: tf.Tensor, coordinates: int = 4) -> Rows:
    """Checks `rois`, whose boxes have this many coordinates, against a batch of maps."""
    refuse_autocast(rois=value)
    rois = rows("rois", value, tf.float32)
    axes = f"(rois, {1 + coordinates}) or (batch, rois, {coordinates})"
    if (rank := rois.shape.rank) is None:
        raise ArgumentValueError(f"`rois` must have shape {axes}, but its rank is unknown.")
    if rank == 1 and rois.shape[0] == 0:
        rois, rank = tf.reshape(rois, [0, 1 + coordinates]), 2
    is_ragged = isinstance(rois, tf.RaggedTensor)
    is_flat = not is_ragged and rank == 2 and rois.shape[1] != 0
    if is_flat:
        refuse_shuffled_rois(1 + coordinates)
    else:
        rois = with_row_shape("rois", rois, [coordinates], axes)

    columns, given_columns = coordinates + is_flat, rois.shape[-1]
    if given_columns not in (None, columns):
        raise ArgumentValueError(f"`rois` must have shape {axes}, but it is {rois.shape}.")
    if not (is_flat or agree(rois, features, axes=1)):
        raise ArgumentValueError(
            f"`rois` has boxes for {rois.shape[0]} images, but `features` has {features.shape[0]}."
        )
    boxes = cheap.cast(rois.values if is_ragged else rois, tf.float32)
    if given_columns is None:
        boxes = tf.ensure_shape(boxes, [*boxes.shape[:-1], columns], name="columns_of_rois")
    return rois.with_values(boxes) if is_ragged else boxes


def _offsets(value: TensorLike, rois: Rows, dtype: tf.DType, data_format: str) -> Rows:
    offsets = rows("offsets", value, dtype)
    if rois.shape.rank == 2:
        axes = "(rois, part rows, part columns, 2 x classes)"
        offsets = with_rank("offsets", tensor("offsets", offsets), 4, axes)
    else:
        axes = "(batch, rois, part rows, part columns, 2 x classes)"
        offsets = with_row_shape("offsets", offsets, [None] * 3, axes)
        offsets = with_rows_of("offsets", offsets, "rois", rois)
    # The raw op would take an empty axis of channels for no offsets.
    if offsets.shape[-1 if data_format == "channels_last" else -3] == 0:
        raise ArgumentValueError(f"`offsets` must have shape {axes}, but it is {offsets.shape}.")
    return cheap.cast(offsets, dtype)
