"""Gaussian filtering on the permutohedral lattice."""

from typing import Any

import tensorflow as tf

from detops import ops
from detops.arguments import choice
from detops.layers.base import OpLayer, resolve_data_format, serializable
from detops.ops.lattice import NORMALIZATIONS


@serializable
class PermutohedralFilter(OpLayer):
    """A Gaussian filter in the space of `positions`; see `detops.permutohedral_filter`.

    Args:
        normalize: None, `"after"` (a weighted mean), `"before"` or `"symmetric"`.
        data_format: `"channels_last"` or `"channels_first"`; None follows Keras's setting.

    Call arguments:
        values: `(batch, ..., channels)`.
        positions: `(batch, ..., dimensions)`, in standard deviations.

    Returns:
        The filtered values, in their shape.

    Example:

    >>> values = tf.constant([[[1.0], [3.0], [8.0]]])
    >>> positions = tf.constant([[[0.0], [0.0], [50.0]]])
    >>> means = PermutohedralFilter(normalize="after")(values, positions)
    >>> means[0, :, 0].numpy().round(3).tolist()
    [2.0, 2.0, 8.0]
    """

    OPTIONS = ("normalize", "data_format")

    def __init__(
        self, *, normalize: str | None = None, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.normalize = choice("normalize", normalize, NORMALIZATIONS)
        self.data_format = resolve_data_format(data_format)

    def call(self, values: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        values = self._to_compute_dtype(values)
        return ops.permutohedral_filter(values, positions, **self._options())
