"""Pooling regions of a feature map onto a fixed grid.

All four functions take `rois` in either of two forms:

- `(rois, 5)`, rows of `(image, x1, y1, x2, y2)`, giving `(rois, rows, cols, channels)`. Image -1
  marks a padding row, whose output is 0.
- `(batch, rois, 4)`, dense or ragged, giving `(batch, rois, rows, cols, channels)`.

With `data_format="channels_first"`, channels come before the two spatial axes in the features, the
offsets and the result. No gradient reaches `rois`.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from detops import arguments
from detops.arguments import IntPair, RoiInputs, TensorLike, op_function
from detops.ops import layout
from detops.ops.gradients import Forward, gradient_of, is_zeros, no_second_order, refuse_gradient_of
from detops.ops.regions import grid_attrs, pool_regions, pools_channels_first

_OFFSETS = "the `offsets` of deformable_psroi_pool"


@op_function
def roi_pool(
    features: TensorLike,
    rois: TensorLike,
    output_size: IntPair,
    *,
    spatial_scale: float = 1.0,
    method: str = "max",
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Pools each region of a feature map onto a fixed grid.

    With "max", as in Fast R-CNN, corners are scaled and rounded to cells, and both end cells belong
    to the region. An empty bin gives 0, and a tie's gradient goes to the first cell.

    With "bilinear", corners are fractions of the map, from the centre of its first cell (0) to that
    of its last (1). Each output is one sample, the outer ones on the corners; off the map it is 0.

    Args:
        features: Float tensor `(batch, height, width, channels)`.
        rois: `(rois, 5)` rows of `(image, x1, y1, x2, y2)`, or `(batch, rois, 4)`.
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Cells per image pixel: `1 / 16` for stride 16. "bilinear" ignores it.
        method: "max" or "bilinear".
        data_format: "channels_last" or "channels_first".

    Returns:
        The leading axes of `rois`, then `(rows, cols, channels)`; typed like `features`.

    Example:

    >>> features = tf.reshape(tf.range(16.0), (1, 4, 4, 1))
    >>> roi_pool(features, [[0, 0, 0, 3, 3]], 2)[0, :, :, 0].numpy().tolist()
    [[5.0, 7.0], [13.0, 15.0]]
    """
    inputs = arguments.roi_inputs(features, rois, data_format)
    if arguments.choice("method", method, ("max", "bilinear")) == "bilinear":
        return _pool("RoiSample", inputs, method="bilinear", **grid_attrs(output_size, 1.0))
    return _pool("RoiMaxPool", inputs, **grid_attrs(output_size, spatial_scale))


@op_function
def roi_align(
    features: TensorLike,
    rois: TensorLike,
    output_size: IntPair,
    *,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    position_sensitive: bool = False,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Averages bilinear samples in each bin of each region, with no rounding (Mask R-CNN).

    Args:
        features: Float tensor `(batch, height, width, channels)`.
        rois: `(rois, 5)` rows of `(image, x1, y1, x2, y2)`, or `(batch, rois, 4)`.
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Cells per image pixel: `1 / 16` for stride 16.
        sampling_ratio: Samples along each side of a bin; 0 takes about one a cell.
        aligned: If True, cell `i` covers `i` to `i + 1` and has its centre at `i + 0.5`. If False,
            as in the first implementations, its centre is at `i` and regions are at least 1 wide.
        position_sensitive: If True, output channel `c` of bin `(i, j)` reads input channel
            `(c * rows + i) * cols + j`.
        data_format: "channels_last" or "channels_first".

    Returns:
        The leading axes of `rois`, then `(rows, cols, channels)`; typed like `features`.

    Example:

    >>> features = tf.reshape(tf.range(16.0), (1, 4, 4, 1))
    >>> roi_align(features, [[0, 1, 1, 3, 3]], 2)[0, :, :, 0].numpy().tolist()
    [[5.0, 6.0], [9.0, 10.0]]
    """
    sensitive = arguments.flag("position_sensitive", position_sensitive)
    return _pool(
        "RoiSample",
        arguments.roi_inputs(features, rois, data_format),
        method="align",
        sampling_ratio=arguments.integer("sampling_ratio", sampling_ratio),
        aligned=arguments.flag("aligned", aligned),
        **grid_attrs(output_size, spatial_scale),
        **_groups(output_size if sensitive else 1),
    )


@op_function
def psroi_pool(
    features: TensorLike,
    rois: TensorLike,
    output_size: IntPair,
    *,
    spatial_scale: float = 1.0,
    group_size: IntPair | None = None,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Position-sensitive ROI pooling (R-FCN): each bin averages its cells in its own channels.

    Corners are rounded to image pixels and then scaled; both end pixels belong to the region.

    Args:
        features: Float tensor `(batch, height, width, depth * group rows * group cols)`. Output
            channel `d` of a bin in group `(i, j)` reads channel `(d * group rows + i) * group cols
            + j`.
        rois: `(rois, 5)` rows of `(image, x1, y1, x2, y2)`, or `(batch, rois, 4)`.
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Cells per image pixel: `1 / 16` for stride 16.
        group_size: Int or pair; by default `output_size`, a group for each bin.
        data_format: "channels_last" or "channels_first".

    Returns:
        The leading axes of `rois`, then `(rows, cols, depth)`; typed like `features`.

    Example:

    >>> features = tf.ones((1, 4, 4, 1)) * [1.0, 2.0, 3.0, 4.0]
    >>> psroi_pool(features, [[0, 0, 0, 3, 3]], 2)[0, :, :, 0].numpy().tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return _pool(
        "RoiSample",
        arguments.roi_inputs(features, rois, data_format),
        method="average",
        **grid_attrs(output_size, spatial_scale),
        **_groups(output_size if group_size is None else group_size),
    )


@op_function
def deformable_psroi_pool(
    features: TensorLike,
    rois: TensorLike,
    offsets: TensorLike | None,
    output_size: IntPair,
    *,
    spatial_scale: float = 1.0,
    group_size: IntPair | None = None,
    sampling_ratio: int = 4,
    offset_scale: float = 0.1,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Position-sensitive pooling of bilinear samples, with each bin moved by an offset.

    Gradients reach `features` and `offsets`. An offset that is not finite makes its bins NaN.

    Args:
        features: Float tensor `(batch, height, width, depth * group rows * group cols)`, with
            channels ordered as for `psroi_pool`.
        rois: `(rois, 5)` rows of `(image, x1, y1, x2, y2)`, or `(batch, rois, 4)`.
        offsets: The leading axes of `rois`, then `(part rows, part cols, 2 * classes)`, holding
            `(x, y)` for each class; or None. The bins are shared evenly among the parts, and the
            output channels among the classes.
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Cells per image pixel: `1 / 16` for stride 16.
        group_size: Int or pair; by default `output_size`, a group for each bin.
        sampling_ratio: Samples along each side of a bin.
        offset_scale: An offset of 1 moves a bin by this fraction of the region's size.
        data_format: "channels_last" or "channels_first".

    Returns:
        The leading axes of `rois`, then `(rows, cols, depth)`; typed like `features`.

    Example:

    >>> features = tf.reshape(tf.range(16.0), (1, 4, 4, 1))
    >>> offsets = tf.zeros((1, 2, 2, 2))
    >>> pooled = deformable_psroi_pool(
    ...     features, [[0, 0, 0, 3, 3]], offsets, 2, group_size=1, sampling_ratio=1
    ... )
    >>> pooled[0, :, :, 0].numpy().tolist()
    [[0.0, 1.5], [6.0, 7.5]]
    """
    return _pool(
        "RoiSample",
        arguments.roi_inputs(features, rois, data_format, offsets),
        method="deformable",
        sampling_ratio=arguments.integer("sampling_ratio", sampling_ratio),
        offset_scale=arguments.number("offset_scale", offset_scale),
        **grid_attrs(output_size, spatial_scale),
        **_groups(output_size if group_size is None else group_size),
    )


def _groups(group_size: IntPair) -> dict[str, Any]:
    rows, cols = arguments.int_pair("group_size", group_size)
    return {"group_rows": rows, "group_cols": cols}


def _pool(op: str, inputs: RoiInputs, **attrs: Any) -> tf.Tensor | tf.RaggedTensor:
    features, rois, offsets, data_format = inputs
    if offsets is None and op == "RoiSample":
        attrs["offsets"] = arguments.absent(5, arguments.real_type(features.dtype))
        has_groups = attrs.get("group_rows", 1) * attrs.get("group_cols", 1) > 1
        attrs["channels_first"] = not has_groups and pools_channels_first(features, data_format)
    if not attrs.get("channels_first"):
        features = layout.channels_last(features, data_format)
    return pool_regions(op, rois, offsets, data_format, features=features, **attrs)


@gradient_of("RoiMaxPool")
def _max_pool_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    return {"features": lambda: forward.call("RoiMaxPoolGrad", grad=grad)}


@gradient_of("RoiMaxPoolGrad")
def _max_pool_second_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    return {"grad": lambda: forward.call("RoiMaxPoolSelect", values=grad)}


@gradient_of("RoiMaxPoolSelect")
def _select_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    return {"values": lambda: forward.call("RoiMaxPoolGrad", grad=grad)}


@gradient_of("RoiSample")
def _sample_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    if forward.wanted >= {"features", "offsets"} and _has_offsets(forward):
        to_features, to_offsets = forward.call("RoiSampleJointGrad", grad=grad)
        return {"features": lambda: to_features, "offsets": lambda: to_offsets}
    return {
        "features": lambda: forward.call("RoiSampleGrad", grad=grad),
        "offsets": lambda: _offsets_gradient(forward, grad=grad),
    }


@gradient_of("RoiSampleGrad")
def _sample_second_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    return {
        "grad": lambda: forward.call("RoiSample", features=grad),
        "offsets": lambda: _offsets_gradient(forward, features=grad),
    }


@gradient_of("RoiSampleJointGrad")
def _joint_second_gradient(forward: Forward, grad: tf.Tensor, through_offsets: tf.Tensor) -> Any:
    if not is_zeros(through_offsets):
        no_second_order(_OFFSETS)()
    return _sample_second_gradient(forward, grad)


def _has_offsets(forward: Forward) -> bool:
    return bool(forward.inputs["offsets"].shape[-1] != 0)


def _offsets_gradient(forward: Forward, **replaced: tf.Tensor) -> tf.Tensor | None:
    return forward.call("RoiSampleOffsetsGrad", **replaced) if _has_offsets(forward) else None


refuse_gradient_of("RoiSampleOffsetsGrad", _OFFSETS)
