"""ROI align of rotated boxes. It follows `cc/ops/rotated_roi_align/geometry.h`.

A turned grid is not separable, so each sample has its own taps. Samples are listed bin after bin
without padding, and so one large ROI costs the others nothing. Such a list has no fixed length, so
an edge runtime takes one sample of every bin at a time.
"""

from __future__ import annotations

import tensorflow as tf

from detops._tracing import for_edge
from detops.arguments import real_type, sizes
from detops.portable.arithmetic import clamp, index_type, pinned, quotient, widest_float
from detops.portable.roi_sample import within_limit
from detops.portable.rois import Rois
from detops.portable.taps import Taps, in_pieces, linear_taps, sum_over, weighted_sums

MAX_SAMPLES = 1024
SAMPLE_COST = 8
"""Four entries of the matrix, and as much again for the sample's coordinates."""


def rotated_roi_align(
    features: tf.Tensor,
    rois: tf.Tensor,
    rows: int,
    cols: int,
    spatial_scale: float,
    sampling_ratio: int,
) -> tf.Tensor:
    regions = Rois("rotated_roi_align", rois, features, coordinates=5)
    real = real_type(features.dtype)
    table = tf.cast(features, real)[:, :, :, None]
    _, height, width, channels = sizes(features, tf.int64)

    # Pairs are (x, y), on a first axis.
    boxes = tf.transpose(regions.boxes)
    centres, sides = pinned(boxes[:2] * spatial_scale) - 0.5, pinned(boxes[2:4] * spatial_scale)
    steps = quotient(sides, [[cols], [rows]])
    counts = tf.fill(tf.shape(steps), float(sampling_ratio))
    if not sampling_ratio:
        counts = tf.math.ceil(steps)
        most = within_limit(regions, tf.reduce_max(counts, 0), MAX_SAMPLES, features)
        counts = tf.minimum(counts, most)
    counts = tf.where(regions.images >= 0, clamp(counts, 0, MAX_SAMPLES), 0)
    angles = tf.cast(boxes[4], widest_float())
    turns = tf.cast(tf.stack([tf.cos(angles), tf.sin(angles)]), tf.float32)
    per_bin = tf.cast(counts[0] * counts[1], index_type())
    bins = tf.range(regions.count * rows * cols, dtype=index_type())

    def samples_at(cell: tf.Tensor, index: tf.Tensor) -> tuple[tf.Tensor, Taps, Taps]:
        """The origins and taps of sample `index` of each bin in `cell`, if it has that many."""
        roi = cell // (rows * cols)
        centre, side, step, count, turn = (
            tf.gather(x, roi, axis=1) for x in (centres, sides, steps, counts, turns)
        )
        across = tf.cast(tf.maximum(count[0], 1), index_type())
        live = index < tf.gather(per_bin, roi)
        place = tf.cast(tf.stack([cell % cols, cell // cols % rows]), tf.float32)
        within = tf.cast(tf.stack([index % across, index // across]), tf.float32) + 0.5
        local = pinned(place * step - side * 0.5) + pinned(within * quotient(step, count))
        (u, v), (cos, sin) = tf.unstack(local, 2), tf.unstack(turn, 2)
        ys = _taps(pinned(centre[1] + u * sin) + v * cos, height, live, real)
        xs = _taps(pinned(centre[0] + u * cos) - v * sin, width, live, real)
        ys = ys._replace(weights=ys.weights / tf.cast(count[0] * count[1], real)[:, None])
        return tf.gather(regions.images, roi) * (height * width), ys, xs

    def pool(piece: slice) -> tf.Tensor:
        owners, index = _samples_of(tf.gather(per_bin, bins[piece] // (rows * cols)))
        samples = samples_at(tf.gather(bins[piece], owners), index)
        return weighted_sums(table, *samples, (owners, tf.size(bins[piece], tf.int64)))

    most = tf.maximum(tf.reduce_max(per_bin), 1)
    if for_edge():
        shape = [bins.shape[0], channels]
        pooled = sum_over(most, lambda n: weighted_sums(table, *samples_at(bins, n)), shape)
    else:
        pooled = in_pieces(pool, tf.size(bins), SAMPLE_COST * most, real)
    return regions.listed(tf.cast(pooled, features.dtype), rows, cols, channels)


def _samples_of(counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For bins of `counts` samples: the bin of each sample, and its place in that bin."""
    samples = tf.ragged.range(counts)
    return samples.value_rowids(), samples.values


def _taps(position: tf.Tensor, size: tf.Tensor, live: tf.Tensor, real: tf.DType) -> Taps:
    """A sample within one cell of the map is moved onto it, and one further out counts as 0."""
    kept = live & (position >= -1) & (position <= tf.cast(size, tf.float32))
    return linear_taps(clamp(tf.cast(position, real), 0, size - 1), size, kept)
