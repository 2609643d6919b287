"""Deformable convolution."""

from typing import Any

import keras
import tensorflow as tf

from detops import ops
from detops.arguments import IntPair, flag, integer
from detops.layers.base import (
    NO_LEARNED_OFFSETS,
    OpLayer,
    Shape,
    at_least_one,
    count_channels,
    serializable,
)
from detops.ops import layout


@serializable
class DeformableConv2D(OpLayer, keras.layers.Conv2D):
    """A `Conv2D` whose taps move; see `detops.deform_conv2d`.

    If its first call has no `offsets`, the layer learns its own with a second convolution
    that starts at zero. Until that has been trained, the layer equals a `Conv2D` with the
    same `kernel` and `bias`, so it can replace one in a pretrained network.

    Args:
        filters: Channels of the result.
        kernel_size: Int or `(rows, cols)`.
        *args: As for `keras.layers.Conv2D`.
        offset_groups: How many sets of offsets are learned. Each moves an equal share of
            the input channels.
        modulated: Also learn a factor on each tap, as in Deformable ConvNets v2. It is
            `2 * sigmoid`, so that it starts at 1.
        **kwargs: As for `keras.layers.Conv2D`.

    Call arguments:
        features: `(batch, height, width, channels)`.
        offsets: Optional `(batch, rows, cols, 2 * offset_groups * taps)` in cells, y before x.
        modulation: Optional `(batch, rows, cols, offset_groups * taps)` factors, given
            together with `offsets`. It is the op's `mask`, a name that Keras reserves.

    Returns:
        `(batch, rows, cols, filters)`.

    Example:

    >>> layer = DeformableConv2D(8, 3, strides=2, padding="same", modulated=True)
    >>> layer(tf.ones((1, 10, 12, 4))).shape
    TensorShape([1, 5, 6, 8])
    """

    OPTIONS = ("strides", "padding", "dilation_rate", "data_format")

    def __init__(
        self,
        filters: int,
        kernel_size: IntPair,
        *args: Any,
        offset_groups: int = 1,
        modulated: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, kernel_size, *args, **kwargs)
        self.offset_groups = integer("offset_groups", offset_groups, minimum=1)
        self.modulated = flag("modulated", modulated)
        self.offset_conv: keras.layers.Conv2D | None = None

    def build(
        self,
        features_shape: Shape,
        offsets_shape: Shape | None = None,
        modulation_shape: Shape | None = None,
    ) -> None:
        channels = count_channels(features_shape, self.data_format, self.offset_groups)
        if offsets_shape is None:
            self.offset_conv = keras.layers.Conv2D(
                (3 if self.modulated else 2) * self._taps,
                self.kernel_size,
                kernel_initializer="zeros",
                dtype=self._wide_dtype,
                trainable=self.trainable,
                name="offset_conv",
                # Beside a GPU, Keras asks for channels-first even of a CPU, which lacks it.
                **self._options() | {"data_format": "channels_last"},
            )
            self.offset_conv.build((None, None, None, channels))
        elif len(offsets_shape) == 4:
            given = offsets_shape[-1 if self.data_format == "channels_last" else 1]
            groups = given and given * self.offset_groups / (2 * self._taps)
            self._refuse_other_offsets(
                offset_groups=(self.offset_groups, 1, groups),
                modulated=(self.modulated, False, modulation_shape is not None),
            )
        super().build(features_shape)

    def call(
        self,
        features: tf.Tensor,
        offsets: tf.Tensor | None = None,
        modulation: tf.Tensor | None = None,
    ) -> tf.Tensor:
        if offsets is None:
            if modulation is not None:
                raise ValueError(
                    "`modulation` was given, so `offsets` must be too, but it is None."
                )
            offsets, modulation = self.predict_offsets(features)
        outputs = ops.deform_conv2d(
            self._to_compute_dtype(features),
            offsets,
            self.kernel,
            mask=modulation,
            **self._options(),
        )
        if self.use_bias:
            bias = self._to_compute_dtype(self.bias)
            outputs += bias if self.data_format == "channels_last" else bias[:, None, None]
        return self.activation(outputs)

    def predict_offsets(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the learned `offsets`, and the `modulation` or None, as `call` takes them."""
        if self.offset_conv is None:
            raise ValueError(NO_LEARNED_OFFSETS.format(name=self.name))
        maps, batch = at_least_one(tf.cast(self._to_compute_dtype(features), self._wide_dtype))
        predicted = self.offset_conv(layout.channels_last(maps, self.data_format))[:batch]
        predicted = layout.in_format(predicted, self.data_format)
        if not self.modulated:
            return predicted, None
        axis = -1 if self.data_format == "channels_last" else 1
        offsets, logits = tf.split(predicted, [2 * self._taps, self._taps], axis)
        return offsets, 2 * tf.sigmoid(logits)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        # Conv2D's shape rule alone would leave wrong offsets unnoticed until the first batch.
        return keras.Operation.compute_output_spec(self, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        learned = {"offset_groups": self.offset_groups, "modulated": self.modulated}
        return {**super().get_config(), **learned}

    @property
    def _taps(self) -> int:
        """The sampling points of one output cell, over all offset groups."""
        return int(self.offset_groups * self.kernel_size[0] * self.kernel_size[1])
