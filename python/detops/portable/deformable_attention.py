"""Deformable attention as products with a sparse matrix, so that no sample is stored."""

from __future__ import annotations

import tensorflow as tf

from detops.arguments import real_type, sizes
from detops.arguments.assertions import after, refuse, require_shape
from detops.portable.arithmetic import all_finite, index_type, pinned
from detops.portable.taps import Taps, in_pieces, linear_taps, weighted_sums, with_nan_rows

FUNCTION = "deformable_attention"
MAX_CELLS = 1 << 24
POINT_COST = 8
"""Four entries of the matrix, and as much again for the point's taps."""


def deformable_attention(
    values: tf.Tensor, levels: tf.Tensor, locations: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    batch, cells, heads, depth = sizes(values, tf.int64)
    queries, points = sizes(locations, tf.int64)[1], sizes(levels, tf.int64)[0]
    grid = [batch, queries, heads, points]
    checks = [
        require_shape(FUNCTION, "levels", levels, [points, 3]),
        require_shape(FUNCTION, "locations", locations, [*grid, 2]),
        require_shape(FUNCTION, "weights", weights, grid),
    ]
    checks += _check_levels(after(checks, levels), values)
    values, levels, locations, weights = after(checks, (values, levels, locations, weights))

    real = real_type(values.dtype)
    # As a map one cell wide, in which a tap along y names the first cell of its level's row.
    table = tf.cast(values, real)[:, :, None]
    first, height, width = tf.unstack(tf.cast(levels, index_type()), 3, axis=1)
    count = batch * queries * heads
    locations, weights = (
        tf.reshape(locations, [count, points, 2]),
        tf.reshape(weights, [count, points]),
    )
    sums = tf.range(count, dtype=index_type())

    def attend(piece: slice) -> tf.Tensor:
        x, y = tf.unstack(locations[piece], 2, -1)
        ys, xs = _taps(y, height), _taps(x, width)
        ys = Taps(
            tf.where(ys.cells >= 0, first[:, None] + ys.cells * width[:, None], ys.cells),
            ys.weights * weights[piece][..., None],
        )
        image, head = sums[piece] // (queries * heads), sums[piece] % heads
        (length,) = sizes(head, tf.int64)
        owners = tf.range(length * points, dtype=index_type()) // tf.cast(points, index_type())
        origins = (image * (cells * heads) + head)[:, None]
        attended = weighted_sums(table, origins, ys, xs, (owners, length))
        return with_nan_rows(
            attended, ~(all_finite(x) & all_finite(y) & all_finite(weights[piece]))
        )

    attended = in_pieces(attend, count, POINT_COST * points, real)
    return tf.reshape(tf.cast(attended, values.dtype), [batch, queries, heads, depth])


def _taps(fractions: tf.Tensor, size: tf.Tensor) -> Taps:
    return linear_taps(pinned(fractions * tf.cast(size, fractions.dtype)) - 0.5, size, True)


def _check_levels(levels: tf.Tensor, values: tf.Tensor) -> list[tf.Tensor]:
    cells = tf.shape(values, tf.int64)[1]
    first, height, width = tf.unstack(levels, 3, axis=1)
    fits = tf.reduce_all((levels >= 0) & (levels <= cells), 1) & (first + height * width <= cells)
    return [
        refuse(
            cells > MAX_CELLS,
            lambda: [
                f"{FUNCTION}: `values` is past the limit of 2^24 cells an image: its shape is ",
                *(tf.shape(values), "."),
            ],
        ),
        refuse(
            ~fits,
            lambda row: [
                *(f"{FUNCTION}: `levels` row ", row, ", ", levels[row], ", must be the first "),
                *("cell, height and width of a level within the ", cells, " cells of `values`."),
            ],
        ),
    ]
