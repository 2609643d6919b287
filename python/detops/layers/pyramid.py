"""ROI align over a feature pyramid."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from detops import ops
from detops.arguments import IntPair, flag, int_pair, integer, number
from detops.layers.base import OpLayer, positive_number, resolve_data_format, serializable
from detops.ops.pyramid import canonical_level, pyramid_scales


@serializable
class MultilevelROIAlign(OpLayer):
    """Pools each region from the level that suits its size; see `detops.multilevel_roi_align`.

    Args:
        output_size: Int or `(rows, cols)` of the grid.
        spatial_scales: Each map's cells per image pixel. Each is half the one before.
        sampling_ratio: Samples per bin along each axis; 0 takes about one per cell.
        aligned: Put cell centres at half-integers. False is the original Mask R-CNN code.
        canonical_size: A square region of this side, in pixels, goes to `canonical_scale`.
        canonical_scale: One of `spatial_scales`, or a further half or double of them.
        data_format: `"channels_last"` or `"channels_first"`; None follows Keras's setting.

    Call arguments:
        features: A list of maps `(batch, height, width, channels)`, finest first.
        rois: `(batch, num_rois, 4)`, dense or ragged, or `(num_rois, 5)` with the image first.

    Returns:
        `(batch, num_rois, rows, cols, channels)`, or `(num_rois, rows, cols, channels)`.

    Example:

    >>> features = [tf.fill((1, 32, 32, 1), 8.0), tf.fill((1, 16, 16, 1), 16.0)]
    >>> rois = tf.constant([[[0.0, 0.0, 100.0, 100.0], [0.0, 0.0, 224.0, 224.0]]])
    >>> layer = MultilevelROIAlign(1, spatial_scales=[1 / 8, 1 / 16], sampling_ratio=2)
    >>> layer(features, rois).numpy().ravel().tolist()
    [8.0, 16.0]
    """

    OPTIONS = (
        "output_size",
        "spatial_scales",
        "sampling_ratio",
        "aligned",
        "canonical_size",
        "canonical_scale",
        "data_format",
    )

    def __init__(
        self,
        output_size: IntPair,
        *,
        spatial_scales: Sequence[float],
        sampling_ratio: int = 0,
        aligned: bool = True,
        canonical_size: float = 224,
        canonical_scale: float = 1 / 16,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.output_size = int_pair("output_size", output_size)
        self.spatial_scales = pyramid_scales(spatial_scales)
        self.sampling_ratio = integer("sampling_ratio", sampling_ratio, minimum=0)
        self.aligned = flag("aligned", aligned)
        self.canonical_size = positive_number("canonical_size", canonical_size)
        self.canonical_scale = number("canonical_scale", canonical_scale)
        canonical_level(self.spatial_scales, canonical_scale)  # refuses a scale off the series
        self.data_format = resolve_data_format(data_format)

    def call(self, features: Sequence[tf.Tensor], rois: tf.Tensor) -> tf.Tensor:
        self._refuse_half(rois=rois)
        maps = keras.tree.map_structure(self._to_compute_dtype, features)
        return ops.multilevel_roi_align(maps, rois, **self._options())
