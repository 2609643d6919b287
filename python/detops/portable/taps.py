"""Separable weighted sums of a map's cells, as products with a sparse matrix.

Unlike gathering, such a product never holds the cells that it reads, and skips those that a sum
does not use: a NaN in one of them must not spread.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from detops.arguments import sizes

PIECE_ENTRIES = 1 << 21
"""The most entries in the matrix of one piece. Each takes about 60 bytes while it is built."""


class Taps(NamedTuple):
    """The cells that sums read along one axis, and their weights. Both are `(..., taps)`."""

    cells: tf.Tensor
    """Int64; -1 marks padding."""
    weights: tf.Tensor


def linear_taps(position: tf.Tensor, size: Any, live: Any) -> Taps:
    """The cell on each side of each `live` position, where cells off the axis count as 0."""
    inside = live & (position > -1) & (position < tf.cast(size, position.dtype)) & (size > 0)
    floor = tf.floor(tf.where(inside, position, tf.zeros([], position.dtype)))
    fraction, low, none = position - floor, tf.cast(floor, tf.int64), tf.constant(-1, tf.int64)
    has_high = inside & (low + 1 < size) & (fraction > 0)
    cells = tf.where(inside, low, none), tf.where(has_high, low + 1, none)
    return Taps(tf.stack(cells, -1), tf.stack([1 - fraction, fraction], -1))


def weighted_sums(
    table: tf.Tensor,
    origins: tf.Tensor,
    ys: Taps,
    xs: Taps,
    segments: tuple[tf.Tensor, Any] | None = None,
) -> tf.Tensor:
    """Sums the rows of `table` over each pair of a tap in `ys` and one in `xs`.

    Args:
        table: `(images, height, width, planes, depth)`.
        origins: `image * height * width * planes + plane` for each sum.
        ys: Its leading axes broadcast against `origins` and those of `xs`.
        xs: Likewise.
        segments: To add sums together: a flat list of the row of the result that each goes to,
            and the number of rows.

    Returns:
        `(sums, depth)`.
    """
    images, height, width, planes, depth = sizes(table, tf.int64)
    lines = origins[..., None] + ys.cells * (width * planes)
    rows = lines[..., :, None] + (xs.cells * planes)[..., None, :]
    weights = ys.weights[..., :, None] * xs.weights[..., None, :]
    used = (ys.cells >= 0)[..., :, None] & (xs.cells >= 0)[..., None, :]

    shape = tf.shape(rows, tf.int64)
    count, slots = tf.reduce_prod(shape[:-2]), shape[-2] * shape[-1]
    rows, weights, used = (
        tf.reshape(tf.broadcast_to(x, shape), [-1]) for x in (rows, weights, used)
    )
    entries = tf.where(used)[:, 0]
    sums = entries // tf.maximum(slots, 1)
    if segments is not None:
        sums, count = tf.gather(segments[0], sums), segments[1]
    size = images * height * width * planes
    matrix = tf.SparseTensor(
        tf.stack([sums, tf.gather(rows, entries)], 1),
        tf.gather(weights, entries),
        tf.stack([count, size]),
    )
    return tf.sparse.sparse_dense_matmul(matrix, tf.reshape(table, [size, depth]))


def with_nan_rows(sums: tf.Tensor, poisoned: tf.Tensor) -> tf.Tensor:
    """Makes the `poisoned` rows NaN, with no pass over `sums` if there are none."""
    return tf.cond(
        tf.reduce_any(poisoned),
        lambda: tf.where(tf.reshape(poisoned, [-1, 1]), tf.constant(math.nan, sums.dtype), sums),
        lambda: sums,
    )


def in_pieces(
    compute: Callable[[slice], tf.Tensor], count: Any, cost: Any, dtype: Any
) -> tf.Tensor:
    """Joins the matrices that `compute` gives for slices of `count` items of `cost` entries."""
    count = tf.cast(count, tf.int64)
    length = tf.maximum(PIECE_ENTRIES // tf.maximum(tf.cast(cost, tf.int64), 1), 1)
    starts = tf.range(0, tf.maximum(count, 1), length)

    def add_piece(index: tf.Tensor, pieces: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        return index + 1, pieces.write(index, compute(slice(starts[index], starts[index] + length)))

    pieces = tf.TensorArray(dtype, tf.size(starts), infer_shape=False, element_shape=[None, None])
    _, pieces = tf.while_loop(
        lambda index, _: index < tf.size(starts), add_piece, (0, pieces), parallel_iterations=1
    )
    return pieces.concat()
