"""Separable weighted sums of a map's cells, in pieces of bounded size.

TensorFlow takes a product with a sparse matrix, which never holds the cells that it reads. The edge
runtimes have no such product, and gather. Both skip the cells that a sum does not use: a NaN in one
of them must not spread.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from detops._tracing import for_edge
from detops.arguments import sizes
from detops.portable.arithmetic import index_type

PIECE_ENTRIES = 1 << 21
"""The most entries in the matrix of one piece. Each takes about 60 bytes while it is built."""

GATHERED_VALUES = 1 << 22
"""The most values that one gather reads, unless one tap of each sum is more."""


class Taps(NamedTuple):
    """The cells that sums read along one axis, and their weights. Both are `(..., taps)`."""

    cells: tf.Tensor
    """-1 marks padding."""
    weights: tf.Tensor


def linear_taps(position: tf.Tensor, size: Any, live: Any) -> Taps:
    """The cell on each side of each `live` position, where cells off the axis count as 0."""
    inside = live & (position > -1) & (position < tf.cast(size, position.dtype)) & (size > 0)
    floor = tf.floor(tf.where(inside, position, tf.zeros([], position.dtype)))
    fraction, low = position - floor, tf.cast(floor, index_type())
    none = tf.constant(-1, low.dtype)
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
            and the number of rows. For an edge runtime, they must be runs of one length.

    Returns:
        `(sums, depth)`.
    """
    images, height, width, planes, depth = sizes(table, tf.int64)
    table = tf.reshape(table, [images * height * width * planes, depth])
    lines = origins[..., None] + ys.cells * (width * planes)
    rows = _outer(tf.add, lines, xs.cells * planes)
    weights = _outer(tf.multiply, ys.weights, xs.weights)
    used = _outer(tf.logical_and, ys.cells >= 0, xs.cells >= 0)

    shape = sizes(rows, tf.int64)
    flat = [math.prod(shape[:-2]), shape[-2] * shape[-1]]
    rows, weights, used = (
        tf.reshape(tf.broadcast_to(x, shape), flat) for x in (rows, weights, used)
    )
    return (_gathered if for_edge() else _sparse_product)(table, rows, weights, used, segments)


def _outer(combine: Callable[..., tf.Tensor], ys: tf.Tensor, xs: tf.Tensor) -> tf.Tensor:
    """Not by indexing with None, which TensorFlow 2.20 converts for LiteRT only up to five axes."""
    return combine(tf.expand_dims(ys, -1), tf.expand_dims(xs, -2))


def _sparse_product(
    table: tf.Tensor, rows: tf.Tensor, weights: tf.Tensor, used: tf.Tensor, segments: Any
) -> tf.Tensor:
    count, slots = tf.unstack(tf.shape(rows, tf.int64), 2)
    rows, weights, used = (tf.reshape(x, [-1]) for x in (rows, weights, used))
    entries = tf.where(used)[:, 0]
    sums = entries // tf.maximum(slots, 1)
    if segments is not None:
        sums, count = tf.gather(segments[0], sums), segments[1]
    matrix = tf.SparseTensor(
        tf.stack([sums, tf.gather(rows, entries)], 1),
        tf.gather(weights, entries),
        tf.stack([count, tf.shape(table, tf.int64)[0]]),
    )
    return tf.sparse.sparse_dense_matmul(matrix, table)


def _gathered(
    table: tf.Tensor, rows: tf.Tensor, weights: tf.Tensor, used: tf.Tensor, segments: Any
) -> tf.Tensor:
    count, (size, depth) = rows.shape[0] if segments is None else segments[1], table.shape
    table = tf.pad(table, [[0, 1], [0, 0]])  # Unused taps read this row of zeros.
    rows, weights = (
        tf.transpose(tf.reshape(tf.where(used, x, tf.cast(unused, x.dtype)), [count, -1]))
        for x, unused in ((rows, size), (weights, 0))
    )
    step = max(GATHERED_VALUES // max(count * depth, 1), 1)
    parts = _slices(rows.shape[0], step)
    sums = (tf.reduce_sum(tf.gather(table, rows[x]) * weights[x, :, None], 0) for x in parts)
    return functools.reduce(tf.add, sums)


def sum_over(count: tf.Tensor, term: Callable[[tf.Tensor], tf.Tensor], shape: Any) -> tf.Tensor:
    """Adds up `term` of 0, 1 and so on. A loop keeps the shapes fixed, though `count` is not."""
    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, total: (index + 1, total + tf.reshape(term(index), shape)),
        (tf.zeros([], count.dtype), tf.zeros(shape)),
    )[1]


def with_nan_rows(sums: tf.Tensor, poisoned: tf.Tensor) -> tf.Tensor:
    """Makes the `poisoned` rows NaN, with no pass over `sums` if there are none."""
    if for_edge():
        return sums + tf.where(tf.reshape(poisoned, [-1, 1]), math.nan, 0.0)
    return tf.cond(
        tf.reduce_any(poisoned),
        lambda: tf.where(tf.reshape(poisoned, [-1, 1]), tf.constant(math.nan, sums.dtype), sums),
        lambda: sums,
    )


def in_pieces(
    compute: Callable[[slice], tf.Tensor], count: Any, cost: Any, dtype: Any
) -> tf.Tensor:
    """Joins the matrices that `compute` gives for slices of `count` items of `cost` entries."""
    if for_edge():
        length = max(PIECE_ENTRIES // max(cost, 1), 1)
        return tf.concat([compute(piece) for piece in _slices(count, length)], 0)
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


def _slices(count: int, length: int) -> list[slice]:
    """None reaches past `count`, which LiteRT's converter would refuse."""
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]
