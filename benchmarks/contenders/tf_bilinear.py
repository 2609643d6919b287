"""Weighted sums of bilinear samples, in stock TensorFlow."""

from typing import Any

import tensorflow as tf


def weighted_samples(
    cells: tf.Tensor,
    first: Any,
    shape: tuple[Any, Any],
    points: tuple[tf.Tensor, tf.Tensor],
    weights: tf.Tensor,
    xla: bool,
) -> tf.Tensor:
    """Sums over the points' last axis. Cells off a map count as 0.

    Args:
        cells: `(cells, channels)`: the maps one after another, row by row.
        first: The first cell of each point's map.
        shape: The height and width of each point's map.
        points: y and x, in cells.
        weights: One for each point.
        xla: Whether it will be compiled. The form that is then fastest is the slowest otherwise.
    """
    (height, width), (y, x) = shape, points
    corners = [
        (first + row * width + col, weights * row_share * col_share)
        for row, row_share in _neighbours(y, height)
        for col, col_share in _neighbours(x, width)
    ]
    indices, shares = (tf.concat(parts, -1) for parts in zip(*corners, strict=True))
    if xla:
        return _fused_sum(cells, indices, shares)
    return tf.squeeze(shares[..., None, :] @ tf.gather(cells, indices), -2)


def _neighbours(position: tf.Tensor, size: Any) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """The cell on either side, and its share."""
    low = tf.floor(position)
    index, fraction = tf.cast(low, tf.int32), position - low
    return [
        (tf.maximum(tf.minimum(cell, size - 1), 0), tf.where((cell >= 0) & (cell < size), x, 0.0))
        for cell, x in [(index, 1 - fraction), (index + 1, fraction)]
    ]


def _fused_sum(cells: tf.Tensor, indices: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
    """Written out term by term, which XLA makes one loop that stores no samples.

    Its own gradient would fill a map for each term.
    """

    @tf.custom_gradient
    def weighted_sum(cells: tf.Tensor, shares: tf.Tensor) -> Any:
        def gradients(grad: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            spread = shares[..., None] * grad[..., None, :]
            return (
                tf.math.unsorted_segment_sum(spread, indices, cells.shape[0]),
                tf.linalg.matvec(tf.gather(cells, indices), grad),
            )

        terms = zip(tf.unstack(indices, axis=-1), tf.unstack(shares, axis=-1), strict=True)
        return sum(tf.gather(cells, index) * share[..., None] for index, share in terms), gradients

    return weighted_sum(cells, shares)
