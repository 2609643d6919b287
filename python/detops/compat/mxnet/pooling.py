"""MXNet's ROI operators."""

import tensorflow as tf

from detops import ops
from detops.arguments import (
    ArgumentValueError,
    IntPair,
    TensorLike,
    check_shapes,
    coordinates,
    floats,
    integer,
    op_function,
    refuse_autocast,
)


@op_function
def ROIPooling(
    data: TensorLike, rois: TensorLike, pooled_size: IntPair, spatial_scale: float
) -> tf.Tensor:
    """Max-pools to `(num_rois, channels, rows, cols)`; see `detops.roi_pool`.

    A row whose image is out of range gives zeros.

    Example:

    >>> data = tf.reshape(tf.range(16.0), (1, 1, 4, 4))
    >>> ROIPooling(data, [[0, 0, 0, 3, 3], [7, 0, 0, 3, 3]], (1, 2), 1.0).numpy().tolist()
    [[[[13.0, 15.0]]], [[[0.0, 0.0]]]]
    """
    refuse_autocast(rois=rois)
    data, rois = floats("data", data), coordinates("rois", rois)
    check_shapes(data=(data, "batch, channels, height, width"), rois=(rois, "num_rois, 5"))
    image, batch = rois[:, :1], tf.cast(tf.shape(data)[0], rois.dtype)
    rois = tf.where((image < 0) | (image >= batch), -tf.ones_like(rois), rois)
    return ops.roi_pool(
        data, rois, pooled_size, spatial_scale=spatial_scale, data_format="channels_first"
    )


@op_function
def ROIAlign(
    data: TensorLike,
    rois: TensorLike,
    pooled_size: IntPair,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> tf.Tensor:
    """Averages samples to `(num_rois, channels, rows, cols)`; see `detops.roi_align`.

    Example:

    >>> data = tf.reshape(tf.range(16.0), (1, 1, 4, 4))
    >>> ROIAlign(data, [[0, 1, 1, 3, 3]], (2, 2), 1.0, sample_ratio=1)[0, 0].numpy().tolist()
    [[7.5, 8.5], [11.5, 12.5]]
    """
    return ops.roi_align(
        data,
        rois,
        pooled_size,
        spatial_scale=spatial_scale,
        sampling_ratio=max(integer("sample_ratio", sample_ratio), 0),
        aligned=aligned,
        position_sensitive=position_sensitive,
        data_format="channels_first",
    )


@op_function
def PSROIPooling(
    data: TensorLike,
    rois: TensorLike,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> tf.Tensor:
    """Pools to `(num_rois, output_dim, pooled_size, pooled_size)`; see `detops.psroi_pool`.

    Example:

    >>> PSROIPooling(tf.ones((1, 12, 8, 8)), [[0, 0, 0, 7, 7]], 1.0, 3, 2).shape
    TensorShape([1, 3, 2, 2])
    """
    group_size = group_size or integer("pooled_size", pooled_size, minimum=1)
    return ops.psroi_pool(
        _score_maps(data, output_dim, group_size),
        rois,
        pooled_size,
        spatial_scale=spatial_scale,
        group_size=group_size,
        data_format="channels_first",
    )


@op_function
def DeformablePSROIPooling(
    data: TensorLike,
    rois: TensorLike,
    trans: TensorLike | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> tf.Tensor:
    """Pools like `PSROIPooling`, with moved bins; see `detops.deformable_psroi_pool`.

    `trans` is `(num_rois, 2 * classes, part_size, part_size)`, x before y. As in MXNet, it
    has no effect unless `trans_std` is given.

    Example:

    >>> data = tf.reshape(tf.range(16.0), (1, 1, 4, 4))
    >>> sizes = dict(output_dim=1, group_size=1, pooled_size=2, spatial_scale=1.0)
    >>> pooled = DeformablePSROIPooling(data, [[0, 0, 0, 3, 3]], no_trans=True, **sizes)
    >>> pooled[0, 0].numpy().tolist()
    [[0.0, 1.5], [6.0, 7.5]]
    """
    if no_trans:
        trans = None
    elif trans is None:
        raise ArgumentValueError("`trans` is needed unless no_trans=True, but it is None.")
    else:
        trans, parts = floats("trans", trans), integer("part_size", part_size or pooled_size, 1)
        check_shapes(trans=(trans, f"num_rois, 2 * classes, {parts}, {parts}"))
    return ops.deformable_psroi_pool(
        _score_maps(data, output_dim, group_size),
        rois,
        trans,
        pooled_size,
        spatial_scale=spatial_scale,
        group_size=group_size,
        sampling_ratio=sample_per_part,
        offset_scale=trans_std,
        data_format="channels_first",
    )


def _score_maps(data: TensorLike, output_dim: int, group_size: int) -> tf.Tensor:
    """Checks `output_dim`, which our ops infer from the channels."""
    data = floats("data", data)
    channels = integer("output_dim", output_dim, 1) * integer("group_size", group_size, 1) ** 2
    if not data.shape.is_compatible_with([None, channels, None, None]):
        raise ArgumentValueError(
            f"`data` must have shape (batch, output_dim * group_size^2 = {channels}, height, "
            f"width), but its shape is {data.shape}."
        )
    return tf.ensure_shape(data, [None, channels, None, None])
