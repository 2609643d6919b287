"""Separable weighted sums of a map's cells, as products with a sparse matrix.

Unlike gathering, such a product never holds the cells that it reads, and skips those that a sum
does not use: a NaN in one of them must not spread.
"""

from __future__ import annotations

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


def weighted_sums(table: tf.Tensor, origins: tf.Tensor, ys: Taps, xs: Taps) -> tf.Tensor:
    """Sums the rows of `table` over each pair of a tap in `ys` and one in `xs`.

    Args:
        table: `(images, height, width, planes, depth)`.
        origins: `image * height * width * planes + plane` for each sum.
        ys: Its leading axes broadcast against `origins` and those of `xs`.
        xs: Likewise.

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
    size = images * height * width * planes
    matrix = tf.SparseTensor(
        tf.stack([entries // tf.maximum(slots, 1), tf.gather(rows, entries)], 1),
        tf.gather(weights, entries),
        tf.stack([count, size]),
    )
    return tf.sparse.sparse_dense_matmul(matrix, tf.reshape(table, [size, depth]))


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
