"""Deformable convolution: our sampling op, then TensorFlow's matrix product."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from detops import arguments
from detops._library import raw_op, under_xla
from detops._tracing import for_edge
from detops.arguments import ArgumentValueError, IntPair, TensorLike, cheap, op_function
from detops.ops import layout
from detops.ops.deform_conv_pieces import OFFSETS_AND_MASK, InPieces
from detops.ops.gradients import Forward, gradient_of, refuse_gradient_of

SCRATCH_BYTES = 64 << 20
"""The most sampled values that the forward pass holds at once."""


@op_function
def deform_conv2d(
    features: TensorLike,
    offsets: TensorLike,
    kernel: TensorLike,
    *,
    mask: TensorLike | None = None,
    strides: IntPair = 1,
    padding: str | IntPair = "valid",
    dilation_rate: IntPair = 1,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """A 2-D convolution whose every tap samples the map at an offset of its own.

    Samples are bilinear, with zeros off the map. Gradients reach all four tensors. Large inputs are
    convolved in pieces, so that scratch memory stays bounded.

    Args:
        features: Float tensor `(batch, height, width, channels)`.
        offsets: `(batch, output rows, output cols, offset groups * taps * 2)`, in cells: `(y, x)`
            for each tap, in row order, of each group. The channels are shared evenly among groups.
        kernel: `(kernel rows, kernel cols, channels / groups, filters)`.
        mask: Optional `(batch, output rows, output cols, offset groups * taps)`, by which the
            samples are multiplied as it is, without a sigmoid.
        strides: Int or pair.
        padding: "valid", "same" (as in TensorFlow), or the zeros on each side as an int or a pair.
        dilation_rate: Int or pair.
        data_format: "channels_last" or "channels_first", for all but `kernel`.

    Returns:
        `(batch, output rows, output cols, filters)`, typed like `features`.

    Example:

    >>> row = tf.reshape([2.0, 4.0, 8.0], (1, 1, 3, 1))
    >>> half_a_cell_right = tf.ones((1, 1, 3, 1)) * [0.0, 0.5]
    >>> deform_conv2d(row, half_a_cell_right, tf.ones((1, 1, 1, 1)))[0, 0, :, 0].numpy().tolist()
    [3.0, 6.0, 4.0]
    """
    features = arguments.floats("features", features)
    real = arguments.real_type(features.dtype)
    maps = {"features": features, "offsets": arguments.coordinates("offsets", offsets, real)}
    if mask is not None:
        maps["mask"] = arguments.coordinates("mask", mask, real)
    maps = {name: arguments.feature_map(name, x, data_format) for name, x in maps.items()}
    channel_axis = -1 if data_format == "channels_last" else 1
    if mask is not None and (shape := maps["mask"].shape)[channel_axis] == 0:
        raise ArgumentValueError(f"`mask` must have channels, but its shape is {shape}.")
    dtype = features.dtype
    kernel = arguments.coordinates("kernel", kernel, dtype)
    kernel = _checked_kernel(kernel, maps["features"].shape[channel_axis])
    attrs = _window_attrs(kernel, strides, padding, dilation_rate)

    maps = {name: layout.channels_last(x, data_format) for name, x in maps.items()}
    features, offsets = maps["features"], maps["offsets"]
    mask = arguments.absent(4, real) if mask is None else maps["mask"]
    # TensorFlow's own product on a CPU truncates bfloat16 results, and any graph may run on one.
    if not under_xla():
        features, kernel = cheap.cast(features, real), cheap.cast(kernel, real)

    *grid, _ = arguments.sizes(offsets, tf.int64)
    pixels = grid[0] * grid[1] * grid[2]
    channels = arguments.sizes(features, tf.int64)[-1]
    sampled_bytes = pixels * channels * (kernel.shape[0] * kernel.shape[1] * features.dtype.size)
    convolve = functools.partial(_convolve, attrs)
    inputs = (features, offsets, mask, kernel)
    if isinstance(sampled_bytes, int) and sampled_bytes <= SCRATCH_BYTES:
        rows = convolve(cheap.arange(pixels, tf.int64), *inputs)
    elif isinstance(sampled_bytes, int) and for_edge():  # which has no list for a loop to fill
        parts = np.array_split(np.arange(pixels), min(sampled_bytes // SCRATCH_BYTES + 1, pixels))
        rows = tf.concat([convolve(tf.constant(part), *inputs) for part in parts], 0)
    else:
        pieces = InPieces(convolve, pixels, tf.cast(sampled_bytes, tf.int64), SCRATCH_BYTES)
        rows = pieces.forward(*inputs)
    outputs = cheap.reshape(cheap.cast(rows, dtype), [*grid, arguments.sizes(kernel, tf.int64)[-1]])
    return layout.in_format(outputs, data_format)


def _checked_kernel(kernel: tf.Tensor, channels: int | None) -> tf.Tensor:
    axes = "(kernel rows, kernel cols, channels / groups, filters)"
    kernel = arguments.with_rank("kernel", kernel, 4, axes)
    if not kernel.shape[:2].is_fully_defined():
        raise ArgumentValueError(
            f"the rows and columns of `kernel` must be known when the call is traced, "
            f"but its shape is {kernel.shape}."
        )
    depth, filters = kernel.shape[2:]
    if depth is None or channels is None:
        return kernel
    if depth == 0 or channels == 0 or channels % depth or (filters or 0) % (channels // depth):
        raise ArgumentValueError(
            f"`kernel` must have shape {axes}, with groups dividing both the {channels} channels "
            f"of `features` and the filters, but its shape is {kernel.shape}."
        )
    return kernel


def _window_attrs(kernel: tf.Tensor, strides: Any, padding: Any, dilation: Any) -> dict[str, int]:
    if isinstance(padding, str):
        same = arguments.choice("padding", padding.lower(), ("valid", "same")) == "same"
        padding = (-1, -1) if same else (0, 0)
    else:
        padding = arguments.int_pair("padding", padding, minimum=0)
    attrs = {"kernel_rows": kernel.shape[0], "kernel_cols": kernel.shape[1]}
    attrs["stride_y"], attrs["stride_x"] = arguments.int_pair("strides", strides)
    attrs["dilation_y"], attrs["dilation_x"] = arguments.int_pair("dilation_rate", dilation)
    attrs["padding_y"], attrs["padding_x"] = padding
    return attrs


def _convolve(
    attrs: dict[str, int],
    pixels: tf.Tensor,
    features: tf.Tensor,
    offsets: tf.Tensor,
    mask: tf.Tensor,
    kernel: tf.Tensor,
) -> tf.Tensor:
    """`(pixels, filters)` for the listed output pixels."""
    columns = raw_op(
        "DeformSample", features=features, offsets=offsets, mask=mask, pixels=pixels, **attrs
    )
    count, taps, channels = arguments.sizes(columns)
    depth, filters = arguments.sizes(kernel)[2:]
    groups = channels // depth
    if isinstance(groups, int) and groups == 1:
        return tf.matmul(
            cheap.reshape(columns, [count, taps * depth]),
            cheap.reshape(kernel, [taps * depth, filters]),
        )
    # Not einsum, which sums bfloat16 in bfloat16 on a CPU.
    columns = tf.transpose(cheap.reshape(columns, [count, taps, groups, depth]), [2, 0, 1, 3])
    kernel = tf.transpose(
        cheap.reshape(kernel, [taps * depth, groups, filters // groups]), [1, 0, 2]
    )
    products = tf.matmul(cheap.reshape(columns, [groups, count, taps * depth]), kernel)
    return cheap.reshape(tf.transpose(products, [1, 0, 2]), [count, filters])


def _offsets_and_mask_gradients(forward: Forward, **replaced: tf.Tensor) -> dict[str, Any]:
    rows = functools.cache(lambda: forward.call("DeformSampleOffsetsGrad", **replaced))

    def spread(index: int, name: str) -> tf.Tensor | None:
        if forward.inputs[name].shape[-1] == 0:
            return None
        shape = arguments.sizes(forward.inputs[name], tf.int64)
        pixels, total = forward.inputs["pixels"], shape[0] * shape[1] * shape[2]
        return cheap.reshape(tf.math.unsorted_segment_sum(rows()[index], pixels, total), shape)

    return {"offsets": lambda: spread(0, "offsets"), "mask": lambda: spread(1, "mask")}


@gradient_of("DeformSample")
def _sample_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    return {
        "features": lambda: forward.call("DeformSampleGrad", grad=grad),
        **_offsets_and_mask_gradients(forward, grad=grad),
    }


@gradient_of("DeformSampleGrad")
def _sample_second_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    return {
        "grad": lambda: forward.call("DeformSample", features=grad),
        **_offsets_and_mask_gradients(forward, features=grad),
    }


refuse_gradient_of("DeformSampleOffsetsGrad", OFFSETS_AND_MASK)
