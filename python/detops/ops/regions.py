"""Between the forms of `rois` that users pass and those that the raw ROI ops take."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from detops import arguments
from detops._library import raw_op, under_xla
from detops.arguments import IntPair, Rows, cheap
from detops.ops import layout, ragged


def grid_attrs(output_size: IntPair, spatial_scale: float) -> dict[str, Any]:
    rows, cols = arguments.int_pair("output_size", output_size)
    scale = arguments.number("spatial_scale", spatial_scale)
    return {"rows": rows, "cols": cols, "spatial_scale": scale}


def pools_channels_first(features: tf.Tensor, data_format: str) -> bool:
    """Whether to set an op's `channels_first`, with which its threads share out the channels."""
    return data_format == "channels_first" and (features.shape[1] or 0) >= 64 and not under_xla()


def pool_regions(
    op: str, rois: Rows, given_offsets: Rows | None, data_format: str, /, **others: Any
) -> tf.Tensor | tf.RaggedTensor:
    """Calls a raw op, which takes one list of indexed ROIs or a dense list for each image.

    `given_offsets` and the result are in `data_format`. `others` go to the op as they are.
    """
    is_ragged = isinstance(rois, tf.RaggedTensor)
    tensors = {"rois": rois} if given_offsets is None else {"rois": rois, "offsets": given_offsets}
    if is_ragged:
        images = tf.cast(ragged.images_of(rois), tf.float32)
        tensors = {name: rows.values for name, rows in tensors.items()}
        tensors["rois"] = tf.concat([images[:, None], tensors["rois"]], 1)
    is_one_list = tensors["rois"].shape.rank == 2
    if is_one_list:
        tensors = {name: cheap.with_first_axis(rows) for name, rows in tensors.items()}
    if given_offsets is not None:
        tensors["offsets"] = layout.channels_last(tensors["offsets"], data_format, axis=2)

    pooled = raw_op(op, **tensors, **others)
    if not others.get("channels_first"):
        pooled = layout.in_format(pooled, data_format, axis=2)
    if is_one_list:
        pooled = cheap.without_first_axis(pooled)
    return rois.with_values(pooled) if is_ragged else pooled
