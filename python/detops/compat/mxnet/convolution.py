"""MXNet's deformable convolution."""

import tensorflow as tf

from detops import ops
from detops.arguments import (
    ArgumentValueError,
    IntPair,
    TensorLike,
    check_shapes,
    floats,
    int_pair,
    integer,
    op_function,
)


@op_function
def ModulatedDeformableConvolution(
    data: TensorLike,
    offset: TensorLike,
    mask: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    *,
    kernel: IntPair,
    num_filter: int,
    stride: IntPair = 1,
    dilate: IntPair = 1,
    pad: IntPair = 0,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    im2col_step: int = 64,
    workspace: int = 1024,
) -> tf.Tensor:
    """Convolves to `(batch, num_filter, rows, cols)`; see `detops.deform_conv2d`.

    `weight` is `(num_filter, channels / num_group, *kernel)`. `im2col_step` and `workspace`
    only tune MXNet's memory use, and are ignored.

    Example:

    >>> data, weight = [[[[2, 4, 8]]]], [[[[1]]]]
    >>> offset, mask = [[[[0, 0, 0]], [[0.5, 0.5, 0.5]]]], tf.ones((1, 1, 1, 3))
    >>> ModulatedDeformableConvolution(
    ...     data, offset, mask, weight, kernel=(1, 1), num_filter=1, no_bias=True
    ... ).numpy().tolist()
    [[[[3.0, 6.0, 4.0]]]]
    """
    del im2col_step, workspace
    data, offset, weight = floats("data", data), floats("offset", offset), floats("weight", weight)
    # Our op infers these sizes from the shapes, so they are only checked.
    rows, cols = int_pair("kernel", kernel)
    filters, groups = integer("num_filter", num_filter, 1), integer("num_group", num_group, 1)
    taps = integer("num_deformable_group", num_deformable_group, 1) * rows * cols
    check_shapes(
        data=(data, "batch, channels, height, width"),
        offset=(offset, f"batch, {2 * taps}, rows, cols"),
        weight=(weight, f"{filters}, channels / num_group, {rows}, {cols}"),
    )
    channels, per_group = data.shape[1], weight.shape[1]
    if None not in (channels, per_group) and channels != groups * per_group:
        raise ArgumentValueError(
            f"`num_group` is {groups}, but `data` has {channels} channels "
            f"and `weight` takes {per_group} per group."
        )

    output = ops.deform_conv2d(
        data,
        offset,
        tf.ensure_shape(tf.transpose(weight, [2, 3, 1, 0]), [rows, cols, None, filters]),
        mask=mask,
        strides=stride,
        padding=pad,
        dilation_rate=dilate,
        data_format="channels_first",
    )
    if no_bias:
        return output
    if bias is None:
        raise ArgumentValueError("`bias` is needed unless no_bias=True, but it is None.")
    bias = floats("bias", bias)
    check_shapes(bias=(bias, f"{filters}"))
    return output + tf.cast(bias, output.dtype)[:, None, None]
