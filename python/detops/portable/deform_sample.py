"""The sampling half of deformable convolution."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import tensorflow as tf

from detops.arguments import real_type, sizes
from detops.arguments.assertions import after, refuse, require_shape
from detops.portable.arithmetic import all_finite, index_type
from detops.portable.taps import Taps, in_pieces, linear_taps, weighted_sums, with_nan_rows


class _Axis(NamedTuple):
    """The convolution along one axis. Padding -1 is "same"."""

    size: Any
    taps: int
    stride: int
    dilation: int
    padding: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> Any:
        if self.padding < 0:
            return (self.size + self.stride - 1) // self.stride
        return _at_least_0((self.size + 2 * self.padding - self.reach) // self.stride + 1)

    def taps_at(self, output: tf.Tensor, tap: tf.Tensor, shift: tf.Tensor, live: tf.Tensor) -> Taps:
        """The cells on each side of each sample: `(pixels, taps, groups, 2)`."""
        padding = self.padding
        if padding < 0:
            padding = _at_least_0((self.outputs - 1) * self.stride + self.reach - self.size) // 2
        undeformed = output * self.stride - padding + tap * self.dilation
        return linear_taps(tf.cast(undeformed, shift.dtype) + shift, self.size, live)


def _at_least_0(size: Any) -> Any:
    return max(size, 0) if isinstance(size, int) else tf.maximum(size, 0)


def deform_sample(
    features: tf.Tensor,
    offsets: tf.Tensor,
    mask: tf.Tensor,
    pixels: tf.Tensor,
    kernel_rows: int,
    kernel_cols: int,
    stride_y: int,
    stride_x: int,
    dilation_y: int,
    dilation_x: int,
    padding_y: int,
    padding_x: int,
) -> tf.Tensor:
    batch, height, width, channels = sizes(features, tf.int64)
    y = _Axis(height, kernel_rows, stride_y, dilation_y, padding_y)
    x = _Axis(width, kernel_cols, stride_x, dilation_x, padding_x)
    real, taps, masked = real_type(features.dtype), kernel_rows * kernel_cols, mask.shape[-1] != 0
    groups = _at_least_0(sizes(offsets, tf.int64)[3] // (2 * taps) - 1) + 1
    grid = [batch, y.outputs, x.outputs]

    checks = [
        require_shape("deform_conv2d", "offsets", offsets, [*grid, 2 * groups * taps]),
        refuse(
            tf.convert_to_tensor(channels % groups != 0),
            lambda: [
                *("deform_conv2d: the ", groups, " offset groups of `offsets` must divide the "),
                *(channels, " channels of `features`."),
            ],
        ),
    ]
    if masked:
        checks.append(require_shape("deform_conv2d", "mask", mask, [*grid, groups * taps]))
    table, offsets, mask = after(checks, (tf.cast(features, real), offsets, mask))
    table = tf.reshape(table, [batch, height, width, groups, channels // groups])
    tap, pixels = tf.range(taps, dtype=index_type())[:, None], tf.cast(pixels, index_type())

    def rows_of(values: tf.Tensor, index: tf.Tensor, count: int) -> tf.Tensor:
        """`(pixels, taps, groups, count)`."""
        rows = tf.gather(tf.reshape(values, [math.prod(grid), groups, taps, count]), index)
        return tf.transpose(rows, [0, 2, 1, 3])

    def sample(piece: slice) -> tf.Tensor:
        index = tf.maximum(pixels[piece], 0)
        live = (pixels[piece] >= 0)[:, None, None] & (height * width > 0)
        line, col = index[:, None, None] // x.outputs, index[:, None, None] % x.outputs
        image, row = line // y.outputs, line % y.outputs
        shifts = rows_of(offsets, index, 2)
        ys = y.taps_at(row, tap // kernel_cols, shifts[..., 0], live)
        xs = x.taps_at(col, tap % kernel_cols, shifts[..., 1], live)
        if masked:
            ys = ys._replace(weights=ys.weights * rows_of(mask, index, 1))
        origins = image * (height * width * groups) + tf.range(groups, dtype=index_type())
        return with_nan_rows(weighted_sums(table, origins, ys, xs), live & ~all_finite(shifts))

    count = sizes(pixels, tf.int64)[0]
    columns = in_pieces(sample, count, 4 * taps * groups, real)
    return tf.reshape(tf.cast(columns, features.dtype), [count, taps, channels])
