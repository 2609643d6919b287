"""Where each ROI op samples a bin, along one axis. It follows `cc/ops/roi_align/geometry.h`.

Tensors broadcast to `(rois, rows, cols, offset classes, samples)`. Where the ROI decides the
number of samples, `index` says which of them are wanted.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from detops.portable.arithmetic import clamp, pinned, quotient, round_half_away


class Extent(NamedTuple):
    """One axis of the ROIs: their corners, their bins' indices and count, and the map's cells."""

    low: tf.Tensor
    high: tf.Tensor
    bin: tf.Tensor
    bins: int
    size: tf.Tensor


class Samples(NamedTuple):
    """A bin is the sum of the `kept` bilinear samples over `divisor`."""

    positions: tf.Tensor
    kept: tf.Tensor
    divisor: Any


def bilinear(extent: Extent) -> Samples:
    low, high, index, bins, size = extent
    last = size - 1
    if bins == 1:
        position = pinned(0.5 * (low + high)) * last
    else:
        position = pinned(index * quotient((high - low) * last, bins - 1)) + pinned(low * last)
        position = tf.where(index == bins - 1, high * last, position)
    return Samples(position, (position >= 0) & (position <= last), 1)


def aligned_bins(
    extent: Extent, scale: float, aligned: bool, sampling_ratio: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """ROI align's start, its step, and the samples in a bin."""
    shift = 0.5 if aligned else 0.0
    start = pinned(extent.low * scale - shift)
    length = pinned(extent.high * scale - shift) - start
    step = quotient(length if aligned else tf.maximum(length, 1), extent.bins)
    return (
        start,
        step,
        tf.fill(tf.shape(step), float(sampling_ratio)) if sampling_ratio else tf.math.ceil(step),
    )


def align(
    extent: Extent, scale: float, aligned: bool, sampling_ratio: int, index: tf.Tensor
) -> Samples:
    start, step, count = aligned_bins(extent, scale, aligned, sampling_ratio)
    positions = pinned(start + pinned(extent.bin * step)) + quotient((index + 0.5) * step, count)
    return Samples(
        positions, (index < count) & (positions >= -1) & (positions <= extent.size), count
    )


def covered_cells(extent: Extent, scale: float) -> tuple[tf.Tensor, tf.Tensor]:
    """The first cell that each of PS-ROI pooling's bins touches, and how many it does."""
    start, _, step = _rounded_bins(extent, scale, 0.0)
    begin = clamp(tf.floor(pinned(extent.bin * step) + start), 0, extent.size)
    end = clamp(tf.math.ceil(pinned((extent.bin + 1) * step) + start), 0, extent.size)
    return begin, end - begin


def average(extent: Extent, scale: float, index: tf.Tensor) -> Samples:
    begin, count = covered_cells(extent, scale)
    return Samples(begin + index, index < count, count)


def deformable(extent: Extent, scale: float, sampling_ratio: int, shift: tf.Tensor) -> Samples:
    """`shift` is a fraction of the ROI's length, and sets the type of the positions."""
    start, length, step = _rounded_bins(extent, scale, 0.5)
    within = tf.range(sampling_ratio, dtype=tf.float32) * quotient(step, sampling_ratio)
    edge, length, within, size = (
        tf.cast(pinned(x), shift.dtype)
        for x in (pinned(extent.bin * step) + start, length, within, extent.size)
    )
    positions = pinned(edge + pinned(shift) * length) + within
    kept = (positions >= -0.5) & (positions <= size - 0.5)
    return Samples(positions, kept, tf.reduce_sum(tf.cast(kept, tf.float32), -1, keepdims=True))


def _rounded_bins(extent: Extent, scale: float, shift: float) -> tuple[tf.Tensor, ...]:
    """R-FCN's start, length and step."""
    start = pinned(round_half_away(extent.low) * scale - shift)
    length = pinned((round_half_away(extent.high) + 1) * scale - shift) - start
    length = tf.where(length > 0.1, length, 0.1)
    return start, length, quotient(length, extent.bins)
