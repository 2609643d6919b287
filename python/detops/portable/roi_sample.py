"""The sampling engine: every ROI op whose bins are weighted sums of cells."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from detops._tracing import for_edge
from detops.arguments import real_type, sizes
from detops.arguments.assertions import after, refuse, require_shape
from detops.portable import sample_positions
from detops.portable.arithmetic import all_finite, clamp, exceeds, index_type
from detops.portable.rois import Rois
from detops.portable.sample_positions import Extent, Samples
from detops.portable.taps import (
    Taps,
    in_pieces,
    linear_taps,
    sum_over,
    weighted_sums,
    with_nan_rows,
)

FUNCTIONS = {
    "bilinear": "roi_pool",
    "align": "roi_align",
    "average": "psroi_pool",
    "deformable": "deformable_psroi_pool",
}
MAX_SAMPLES = 65536
EDGE_SAMPLES = 64
"""An edge runtime takes a bin's samples in turn: along a side, this many or the map's cells."""


def roi_sample(
    features: tf.Tensor, rois: tf.Tensor, offsets: tf.Tensor, method: str, **attrs: Any
) -> tf.Tensor:
    function, groups = FUNCTIONS[method], attrs["group_rows"] * attrs["group_cols"]
    regions = Rois(function, rois, features)
    moved = offsets.shape[-1] != 0
    classes = sizes(offsets, tf.int64)[-1] // 2 if moved else 1
    checks = [_check_channels(function, features, groups, classes)]
    if moved:
        checks += _check_offsets(function, offsets, rois, classes)
    features, offsets = after(checks, (features, offsets))
    pooled = sample_bins(features, regions, method, offsets=offsets if moved else None, **attrs)
    channels = sizes(features, tf.int64)[3] // groups
    return regions.listed(pooled, attrs["rows"], attrs["cols"], channels)


def sample_bins(
    features: tf.Tensor,
    regions: Rois,
    method: str,
    *,
    rows: int,
    cols: int,
    spatial_scale: Any,
    sampling_ratio: int,
    aligned: bool,
    group_rows: int = 1,
    group_cols: int = 1,
    offsets: tf.Tensor | None = None,
    offset_scale: float = 0.0,
) -> tf.Tensor:
    """Pools checked arguments, to a matrix whose entries go by ROI, bin and channel."""
    real, groups = real_type(features.dtype), group_rows * group_cols
    classes = 1 if offsets is None else sizes(offsets, tf.int64)[-1] // 2
    table = _planes(tf.cast(features, real), groups, classes)
    height, width = sizes(table, tf.int64)[1:3]
    planes = _parts(rows, group_rows)[:, None] * group_cols + _parts(cols, group_cols)
    planes = planes[..., None] + tf.range(classes, dtype=index_type()) * groups
    if offsets is not None:
        offsets = tf.reshape(offsets, [regions.count, *sizes(offsets, tf.int64)[2:4], classes, 2])

    def samples_of(extent: Extent, shift: tf.Tensor, index: tf.Tensor) -> Samples:
        if method == "bilinear":
            return sample_positions.bilinear(extent)
        if method == "align":
            return sample_positions.align(extent, spatial_scale, aligned, sampling_ratio, index)
        if method == "average":
            return sample_positions.average(extent, spatial_scale, index)
        return sample_positions.deformable(
            extent, spatial_scale, sampling_ratio, offset_scale * shift
        )

    def adaptive_counts(extent: Extent) -> tf.Tensor:
        if method == "average":
            return sample_positions.covered_cells(extent, spatial_scale)[1]
        return sample_positions.aligned_bins(extent, spatial_scale, aligned, 0)[2]

    def most_samples(extent: Extent) -> tf.Tensor:
        counts = adaptive_counts(extent)
        if method == "align":
            counts = within_limit(regions, tf.reshape(counts, [-1]), MAX_SAMPLES, features)
        return tf.maximum(tf.reduce_max(counts), 1)

    def every_sample(extent: Extent) -> tf.Tensor:
        if is_adaptive:
            return tf.range(tf.maximum(tf.reduce_max(adaptive_counts(extent)), 1))
        return tf.range(sampling_ratio, dtype=tf.float32)

    def pool(piece: slice, sample: list[tf.Tensor] | None = None) -> tf.Tensor:
        """Takes each bin's samples, or only the one of a given row and column."""
        images = regions.images[piece][:, None, None, None]
        live = (images >= 0) & (height * width > 0)
        shifts = tf.zeros([2], real) if offsets is None else _shifts(offsets[piece], rows, cols)
        y, x = _extents(regions.boxes[piece], rows, cols, height, width)
        along_y, along_x = sample or (every_sample(y), every_sample(x))
        ys = _taps(samples_of(y, shifts[..., 1:], along_y), live[..., None], height, real)
        xs = _taps(samples_of(x, shifts[..., :1], along_x), live[..., None], width, real)
        sums = weighted_sums(table, images * (height * width * classes * groups) + planes, ys, xs)
        return sums if offsets is None else with_nan_rows(sums, live & ~all_finite(shifts))

    is_adaptive = method == "average" or (method == "align" and not sampling_ratio)
    down = across = max(sampling_ratio, 1)
    if is_adaptive:
        extents = _extents(regions.boxes, rows, cols, height, width)
        down, across = (tf.cast(most_samples(extent), index_type()) for extent in extents)
    if is_adaptive and for_edge():
        return sum_over(
            down * across,
            lambda n: pool(slice(None), [tf.cast([x], real) for x in (n // across, n % across)]),
            [regions.count * rows * cols, table.shape[-1]],
        )
    taps = 4 * down * across
    if is_adaptive:  # Samples that share cells are merged.
        taps = tf.minimum(taps, tf.cast(4 * height * width, index_type()))
    cost = rows * cols * classes * (taps + down + across)
    return tf.cast(in_pieces(pool, regions.count, cost, real), features.dtype)


def _check_channels(function: str, features: tf.Tensor, groups: int, classes: Any) -> tf.Tensor:
    channels = tf.shape(features, tf.int64)[3]
    return refuse(
        channels % tf.maximum(tf.cast(groups * classes, tf.int64), 1) != 0,
        lambda: [
            f"{function}: the channels of `features` must be a multiple of the {groups} groups",
            *(" times the ", classes, " classes of `offsets`, but they are ", channels, "."),
        ],
    )


def _check_offsets(function: str, offsets: tf.Tensor, rois: tf.Tensor, classes: Any) -> list[Any]:
    *parts, classes = (
        size if isinstance(size, int) else tf.maximum(size, 1)
        for size in (*sizes(offsets, tf.int64)[2:4], classes)
    )
    shape = [*sizes(rois, tf.int64)[:2], *parts, 2 * classes]
    return [require_shape(function, "offsets", offsets, shape)]


def within_limit(regions: Rois, counts: tf.Tensor, limit: int, features: tf.Tensor) -> tf.Tensor:
    """Returns each ROI's samples along a bin, having refused too many."""
    if for_edge():
        limit = min(limit, max(EDGE_SAMPLES, *features.shape[1:3]))
    too_many = exceeds(counts, limit)
    check = regions.refuse(
        too_many,
        lambda row: [
            *(", ", regions.boxes[row], f", is past the limit of {limit} samples along a "),
            "bin. Clip it to the image, or set `sampling_ratio`.",
        ],
    )
    return after([check], tf.where(too_many, 0.0, counts))


def _planes(features: tf.Tensor, groups: int, classes: Any) -> tf.Tensor:
    """`(batch, height, width, classes * groups, depth)`: the channels of one bin, side by side."""
    *grid, channels = sizes(features, tf.int64)
    depth = channels // (groups * classes)
    if groups > 1:
        features = tf.reshape(features, [math.prod(grid) * classes, depth, groups])
        features = tf.transpose(features, [0, 2, 1])
    return tf.reshape(features, [*grid, classes * groups, depth])


def _parts(bins: int, parts: Any) -> tf.Tensor:
    """The part of each bin, where the bins are shared evenly among `parts`."""
    return tf.range(bins, dtype=index_type()) * parts // bins


def _shifts(offsets: tf.Tensor, rows: int, cols: int) -> tf.Tensor:
    """From offsets for each part to `(rois, rows, cols, classes, 2)`."""
    for axis, bins in (1, rows), (2, cols):
        offsets = tf.gather(offsets, _parts(bins, sizes(offsets, tf.int64)[axis]), axis=axis)
    return offsets


def _extents(boxes: tf.Tensor, rows: int, cols: int, height: Any, width: Any) -> list[Extent]:
    x1, y1, x2, y2 = tf.unstack(tf.reshape(boxes, [-1, 1, 1, 1, 1, 4]), 4, axis=-1)
    row, col, _, _ = map(tf.constant, np.indices((rows, cols, 1, 1), np.float32, sparse=True))
    return [
        Extent(y1, y2, row, rows, tf.cast(height, tf.float32)),
        Extent(x1, x2, col, cols, tf.cast(width, tf.float32)),
    ]


def _taps(samples: Samples, live: tf.Tensor, size: Any, real: tf.DType) -> Taps:
    positions = clamp(tf.cast(samples.positions, real), 0, size - 1)
    weights = tf.where(samples.kept & live, 1 / tf.cast(samples.divisor, real), tf.zeros([], real))
    if not for_edge():
        return _merged_taps(positions, weights)
    cells, shares = linear_taps(positions, size, weights > 0)
    shape = [*cells.shape[:4], -1]
    shares *= tf.expand_dims(weights, -1)
    return Taps(tf.reshape(cells, shape), tf.reshape(shares, shape))


def _merged_taps(positions: tf.Tensor, weights: tf.Tensor) -> Taps:
    """Merges the samples that share cells: 4 x 4 samples often need 9 reads, and not 64."""
    floors = tf.floor(positions)
    fractions, cells = positions - floors, tf.cast(floors, tf.int64)

    # A sample's two cells take two slots, of which it may share one or both with the sample before.
    moves = cells - tf.concat([cells[..., :1], cells[..., :-1]], -1)
    slots = tf.cumsum(tf.where((moves == 0) | (moves == 1), moves, tf.constant(2, tf.int64)), -1)
    shape = tf.shape(slots, tf.int64)[:-1]
    lists, length = tf.reduce_prod(shape), tf.maximum(tf.reduce_max(slots), 0) + 2
    slots += tf.reshape(tf.range(lists) * length, shape)[..., None]

    def merged(reduce: Any, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        flat = reduce(tf.stack([low, high]), tf.stack([slots, slots + 1]), lists * length)
        return tf.reshape(flat, [*tf.unstack(shape, 4), length])

    weights = merged(tf.math.unsorted_segment_sum, (1 - fractions) * weights, fractions * weights)
    cells = merged(tf.math.unsorted_segment_max, cells, cells + 1)
    return Taps(tf.where(weights > 0, cells, tf.constant(-1, tf.int64)), weights)
