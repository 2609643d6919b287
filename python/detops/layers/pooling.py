"""Layers that pool regions of a feature map onto a fixed grid."""

from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from detops import ops
from detops.arguments import IntPair, choice, flag, int_pair, integer, number
from detops.layers.base import (
    NO_LEARNED_OFFSETS,
    OpLayer,
    Shape,
    count_channels,
    resolve_data_format,
    serializable,
)
from detops.ops import layout


class RegionLayer(OpLayer):
    """The arguments that all ROI layers take."""

    OPTIONS: ClassVar[tuple[str, ...]] = ("output_size", "spatial_scale", "data_format")

    def __init__(
        self, output_size: IntPair, spatial_scale: float, data_format: str | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.output_size = int_pair("output_size", output_size)
        self.spatial_scale = number("spatial_scale", spatial_scale)
        self.data_format = resolve_data_format(data_format)

    def _grid(self, name: str, size: IntPair | None) -> tuple[int, int]:
        return self.output_size if size is None else int_pair(name, size)

    def _pool(
        self,
        op: Callable[..., tf.Tensor],
        features: tf.Tensor,
        rois: tf.Tensor,
        *offsets: tf.Tensor | None,
    ) -> tf.Tensor:
        self._refuse_half(rois=rois)
        return op(self._to_compute_dtype(features), rois, *offsets, **self._options())


@serializable
class ROIPooling(RegionLayer):
    """Max-pools or resamples each region onto a fixed grid; see `detops.roi_pool`.

    Args:
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Cells per image pixel: `1 / 16` for stride 16.
        method: `"max"`, or `"bilinear"` for corners given as fractions of the map.
        data_format: `"channels_last"` or `"channels_first"`; None follows Keras's setting.

    Call arguments:
        features: `(batch, height, width, channels)`.
        rois: `(batch, num_rois, 4)`, dense or ragged, or `(num_rois, 5)` with the image first.

    Returns:
        `(batch, num_rois, rows, cols, channels)`, or `(num_rois, rows, cols, channels)`.

    Example:

    >>> features = tf.reshape(tf.range(16.0), (1, 4, 4, 1))
    >>> pooled = ROIPooling(2)(features, tf.constant([[[0.0, 0.0, 3.0, 3.0]]]))
    >>> pooled[0, 0, :, :, 0].numpy().tolist()
    [[5.0, 7.0], [13.0, 15.0]]
    """

    OPTIONS = (*RegionLayer.OPTIONS, "method")

    def __init__(
        self,
        output_size: IntPair,
        *,
        spatial_scale: float = 1.0,
        method: str = "max",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_size, spatial_scale, data_format, **kwargs)
        self.method = choice("method", method, ("max", "bilinear"))

    def call(self, features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        return self._pool(ops.roi_pool, features, rois)


@serializable
class ROIAlign(RegionLayer):
    """Averages bilinear samples in each bin of each region; see `detops.roi_align`.

    It is called like `ROIPooling`, and returns the same shapes.

    Args:
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Cells per image pixel: `1 / 16` for stride 16.
        sampling_ratio: Samples per bin along each axis; 0 takes about one per cell.
        aligned: Put cell centres at half-integers. False is the original Mask R-CNN code.
        position_sensitive: Give each bin its own share of the channels.
        data_format: `"channels_last"` or `"channels_first"`; None follows Keras's setting.

    Example:

    >>> features = tf.reshape(tf.range(16.0), (1, 4, 4, 1))
    >>> pooled = ROIAlign(2, sampling_ratio=1)(features, tf.constant([[[1.0, 1.0, 3.0, 3.0]]]))
    >>> pooled[0, 0, :, :, 0].numpy().tolist()
    [[5.0, 6.0], [9.0, 10.0]]
    """

    OPTIONS = (*RegionLayer.OPTIONS, "sampling_ratio", "aligned", "position_sensitive")

    def __init__(
        self,
        output_size: IntPair,
        *,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        aligned: bool = True,
        position_sensitive: bool = False,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_size, spatial_scale, data_format, **kwargs)
        self.sampling_ratio = integer("sampling_ratio", sampling_ratio, minimum=0)
        self.aligned = flag("aligned", aligned)
        self.position_sensitive = flag("position_sensitive", position_sensitive)

    def call(self, features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        return self._pool(ops.roi_align, features, rois)


@serializable
class RotatedROIAlign(RegionLayer):
    """Averages bilinear samples in each bin of each rotated region; see `detops.rotated_roi_align`.

    Args:
        output_size: Int or `(rows, cols)` of the grid, whose columns lie along a region's width.
        spatial_scale: Cells per image pixel: `1 / 16` for stride 16.
        sampling_ratio: Samples per bin along each axis; 0 takes about one per cell.
        data_format: `"channels_last"` or `"channels_first"`; None follows Keras's setting.

    Call arguments:
        features: `(batch, height, width, channels)`.
        rois: `(batch, num_rois, 5)`, each `(cx, cy, width, height, clockwise radians)`, dense or
            ragged; or `(num_rois, 6)` with the image first.

    Returns:
        `(batch, num_rois, rows, cols, channels)`, or `(num_rois, rows, cols, channels)`.

    Example:

    >>> features = tf.reshape(tf.range(16.0), (1, 4, 4, 1))
    >>> pooled = RotatedROIAlign(2)(features, tf.constant([[[2.0, 2.0, 2.0, 2.0, 3.1416]]]))
    >>> tf.round(pooled)[0, 0, :, :, 0].numpy().tolist()
    [[10.0, 9.0], [6.0, 5.0]]
    """

    OPTIONS = (*RegionLayer.OPTIONS, "sampling_ratio")

    def __init__(
        self,
        output_size: IntPair,
        *,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_size, spatial_scale, data_format, **kwargs)
        self.sampling_ratio = integer("sampling_ratio", sampling_ratio, minimum=0)

    def call(self, features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        return self._pool(ops.rotated_roi_align, features, rois)


@serializable
class PSROIPooling(RegionLayer):
    """Averages each bin over its own group of channels, as R-FCN does; see `detops.psroi_pool`.

    It is called like `ROIPooling`. The result has `channels / (group rows * group cols)`
    channels.

    Args:
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Cells per image pixel: `1 / 16` for stride 16.
        group_size: Int or `(rows, cols)` of the channel groups; None means `output_size`.
        data_format: `"channels_last"` or `"channels_first"`; None follows Keras's setting.

    Example:

    >>> score_maps = tf.ones((1, 38, 50, 21 * 7 * 7))
    >>> rois = tf.constant([[[0.0, 0.0, 320.0, 240.0]]])
    >>> PSROIPooling(7, spatial_scale=1 / 16)(score_maps, rois).shape
    TensorShape([1, 1, 7, 7, 21])
    """

    OPTIONS = (*RegionLayer.OPTIONS, "group_size")

    def __init__(
        self,
        output_size: IntPair,
        *,
        spatial_scale: float = 1.0,
        group_size: IntPair | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_size, spatial_scale, data_format, **kwargs)
        self.group_size = self._grid("group_size", group_size)

    def call(self, features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        return self._pool(ops.psroi_pool, features, rois)


@serializable
class DeformablePSROIPooling(RegionLayer):
    """Position-sensitive pooling whose bins move; see `detops.deformable_psroi_pool`.

    If its first call has no `offsets`, the layer learns its own: it pools each region with
    the bins at rest, and maps the result to offsets with a dense layer that starts at zero.

    Args:
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scale: Cells per image pixel: `1 / 16` for stride 16.
        group_size: Int or `(rows, cols)` of the channel groups; None means `output_size`.
            With 1 this is deformable ROI pooling of ordinary features.
        sampling_ratio: Samples per bin along each axis.
        offset_scale: The share of its region's side that an offset of 1 moves a bin by.
        part_size: Int or `(rows, cols)` of the learned offsets; None means `output_size`.
        offset_groups: How many sets of offsets are learned. Each moves an equal share of
            the output channels.
        data_format: `"channels_last"` or `"channels_first"`; None follows Keras's setting.

    Call arguments:
        features: `(batch, height, width, channels)`.
        rois: `(batch, num_rois, 4)`, dense or ragged, or `(num_rois, 5)` with the image first.
        offsets: Optional `(..., part rows, part cols, 2 * offset_groups)`, x before y, with
            the leading axes of `rois`.

    Returns:
        `(..., rows, cols, channels / (group rows * group cols))`.

    Example:

    >>> score_maps = tf.ones((1, 38, 50, 21 * 7 * 7))
    >>> rois = tf.constant([[[0.0, 0.0, 320.0, 240.0]]])
    >>> layer = DeformablePSROIPooling(7, spatial_scale=1 / 16)
    >>> layer(score_maps, rois).shape
    TensorShape([1, 1, 7, 7, 21])
    >>> layer.predict_offsets(score_maps, rois).shape
    TensorShape([1, 1, 7, 7, 2])
    """

    OPTIONS = (*RegionLayer.OPTIONS, "group_size", "sampling_ratio", "offset_scale")

    def __init__(
        self,
        output_size: IntPair,
        *,
        spatial_scale: float = 1.0,
        group_size: IntPair | None = None,
        sampling_ratio: int = 4,
        offset_scale: float = 0.1,
        part_size: IntPair | None = None,
        offset_groups: int = 1,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_size, spatial_scale, data_format, **kwargs)
        self.group_size = self._grid("group_size", group_size)
        self.sampling_ratio = integer("sampling_ratio", sampling_ratio, minimum=1)
        self.offset_scale = number("offset_scale", offset_scale)
        self.part_size = self._grid("part_size", part_size)
        self.offset_groups = integer("offset_groups", offset_groups, minimum=1)
        self.offset_kernel = self.offset_bias = None

    def build(self, features_shape: Shape, offsets_shape: Shape | None = None) -> None:
        if offsets_shape is not None:
            *parts, channels = _channels_last(offsets_shape[-3:], self.data_format)
            self._refuse_other_offsets(
                part_size=(self.part_size, self.output_size, tuple(parts)),
                offset_groups=(self.offset_groups, 1, channels and channels // 2),
            )
            return
        groups = self.group_size[0] * self.group_size[1]
        channels = count_channels(features_shape, self.data_format, groups * self.offset_groups)
        offsets = (*self.part_size, 2 * self.offset_groups)
        pooled = (*self.output_size, channels // groups)
        self.offset_kernel = self._add_wide_weight("offset_kernel", (*pooled, *offsets), "zeros")
        self.offset_bias = self._add_wide_weight("offset_bias", offsets, "zeros")

    def call(
        self, features: tf.Tensor, rois: tf.Tensor, offsets: tf.Tensor | None = None
    ) -> tf.Tensor:
        if offsets is None:
            offsets = self.predict_offsets(features, rois)
        return self._pool(ops.deformable_psroi_pool, features, rois, offsets)

    def predict_offsets(self, features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        """Returns the learned offsets of each region, in the form that `call` takes."""
        if self.offset_kernel is None:
            raise ValueError(NO_LEARNED_OFFSETS.format(name=self.name))
        at_rest = self._pool(ops.deformable_psroi_pool, features, rois, None)
        return tf.ragged.map_flat_values(self._regress, at_rest)

    def _regress(self, pooled: tf.Tensor) -> tf.Tensor:
        kernel, bias = map(tf.convert_to_tensor, (self.offset_kernel, self.offset_bias))
        axis = pooled.shape.rank - 3
        pooled = layout.channels_last(tf.cast(pooled, kernel.dtype), self.data_format, axis)
        # Not einsum, whose gradient takes the ROIs for a batch of small products.
        return layout.in_format(tf.tensordot(pooled, kernel, 3) + bias, self.data_format, axis)

    def get_config(self) -> dict[str, Any]:
        learned = {"part_size": self.part_size, "offset_groups": self.offset_groups}
        return {**super().get_config(), **learned}


def _channels_last(shape: Shape, data_format: str) -> Shape:
    return tuple(shape) if data_format == "channels_last" else (*shape[1:], *shape[:1])
