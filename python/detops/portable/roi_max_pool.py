"""Max ROI pooling, from running maxima over windows whose sides are powers of two.

Four such windows cover any bin, so a bin costs four reads whatever its size.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import tensorflow as tf

from detops._tracing import for_edge
from detops.arguments import real_type, sizes
from detops.portable.arithmetic import clamp, index_type, round_half_away
from detops.portable.rois import Rois


def roi_max_pool(
    features: tf.Tensor, rois: tf.Tensor, rows: int, cols: int, spatial_scale: float
) -> tf.Tensor:
    regions = Rois("roi_pool", rois, features)
    _, height, width, channels = sizes(features, tf.int64)
    farthest = 2.0**22 if for_edge() else 2.0**48  # so that no index overflows
    corners = round_half_away(clamp(regions.boxes * spatial_scale, -farthest, farthest))
    x1, y1, x2, y2 = tf.unstack(tf.cast(corners, index_type()), 4, axis=1)
    per_bin = [
        regions.images[:, None, None],
        *(edges[:, :, None] for edges in _edges(y1, y2, rows, height)),
        *(edges[:, None, :] for edges in _edges(x1, x2, cols, width)),
    ]
    grid = tf.cast(tf.stack([regions.count, rows, cols]), index_type())
    bins = tf.stack([tf.reshape(tf.broadcast_to(x, grid), [-1]) for x in per_bin])
    maxima = _maxima_of_all_spans if for_edge() else _maxima
    pooled = maxima(tf.cast(features, real_type(features.dtype)), bins)
    return regions.listed(tf.cast(pooled, features.dtype), rows, cols, channels)


def _edges(first: tf.Tensor, last: tf.Tensor, count: int, size: tf.Tensor) -> list[tf.Tensor]:
    """Where each bin begins and ends along one axis: `(rois, count)` twice."""
    shares = tf.maximum(last - first + 1, 1)[:, None] * tf.range(count + 1, dtype=index_type())
    edges = shares[:, :-1] // count, (shares[:, 1:] + (count - 1)) // count
    return [clamp(first[:, None] + edge, 0, size) for edge in edges]


def _maxima(features: tf.Tensor, bins: tf.Tensor) -> tf.Tensor:
    """`(bins, channels)`, for the columns `(image, top, bottom, left, right)` of `bins`."""
    image, top, bottom, left, right = tf.unstack(bins, 5)

    def pool_rows(
        table: tf.Tensor, tall: tf.Tensor, chosen: tf.Tensor, pooled: tf.Tensor
    ) -> tf.Tensor:
        def pool(
            table: tf.Tensor, wide: tf.Tensor, chosen: tf.Tensor, pooled: tf.Tensor
        ) -> tf.Tensor:
            places = tf.where(chosen)
            n, y1, y2, x1, x2 = tf.unstack(tf.gather(bins, places[:, 0], axis=1), 5)
            a, b, c, d = (
                tf.gather_nd(table, tf.stack([n, y, x], 1))
                for y in (y1, y2 - tall)
                for x in (x1, x2 - wide)
            )
            best = tf.maximum(tf.maximum(a, b), tf.maximum(c, d))
            return tf.tensor_scatter_nd_update(pooled, places, best)

        return _for_each_span(table, 2, (right - left) * tf.cast(chosen, tf.int64), pool, pooled)

    heights = (bottom - top) * tf.cast((image >= 0) & (tf.shape(features)[3] > 0), tf.int64)
    zeros = tf.zeros([tf.size(image), tf.shape(features)[3]], features.dtype)
    return _for_each_span(features, 1, heights, pool_rows, zeros)


def _maxima_of_all_spans(features: tf.Tensor, bins: tf.Tensor) -> tf.Tensor:
    """As `_maxima`, in fixed shapes: it keeps the table of every span, and reads them at once."""
    image, top, bottom, left, right = tf.unstack(bins, 5)
    _, height, width, channels = features.shape
    tables, windows = features, []
    for axis, begin, end in (1, top, bottom), (2, left, right):
        size = features.shape[axis]
        spans = [1 << level for level in range(size.bit_length())]
        levels = [tables]
        for span in spans[:-1]:
            ahead = tf.gather(levels[-1], tf.minimum(tf.range(size) + span, size - 1), axis=axis)
            levels.append(tf.maximum(levels[-1], ahead))
        level = tf.reduce_sum(tf.cast((end - begin)[:, None] >= spans, tf.int32), 1)
        level = tf.maximum(level - 1, 0)
        image += level * tables.shape[0]
        windows.append([begin, end - tf.gather(spans, level)])
        tables = tf.concat(levels, 0)

    cells = tf.pad(tf.reshape(tables, [-1, channels]), [[0, 1], [0, 0]])
    zeros = cells.shape[0] - 1
    filled = (bins[0] >= 0) & (bottom > top) & (right > left)
    a, b, c, d = (
        tf.gather(cells, tf.where(filled, (image * height + y) * width + x, zeros))
        for y, x in itertools.product(*windows)
    )
    return tf.maximum(tf.maximum(a, b), tf.maximum(c, d))


def _for_each_span(
    table: tf.Tensor,
    axis: int,
    lengths: tf.Tensor,
    pool: Callable[..., tf.Tensor],
    pooled: tf.Tensor,
) -> tf.Tensor:
    """Passes `pooled` through `pool` for the spans 1, 2, 4 and so on.

    `pool` also gets the maxima of `table` over that many cells along `axis`, the span, and which
    `lengths` it takes two such spans to cover.
    """
    before = (slice(None),) * axis

    def step(span: tf.Tensor, table: tf.Tensor, pooled: tf.Tensor) -> tuple[tf.Tensor, ...]:
        half = span // 2
        maxima = tf.cond(
            half > 0,
            lambda: tf.maximum(table[*before, :-half], table[*before, half:]),
            lambda: table,
        )
        return (
            2 * span,
            maxima,
            pool(maxima, span, (lengths >= span) & (lengths < 2 * span), pooled),
        )

    longest = tf.reduce_max(lengths)
    return tf.while_loop(
        lambda span, *_: span <= longest,
        step,
        (tf.constant(1, tf.int64), table, pooled),
        shape_invariants=tuple(tf.TensorShape([None] * rank) for rank in (0, 4, 2)),
        parallel_iterations=1,
    )[2]
