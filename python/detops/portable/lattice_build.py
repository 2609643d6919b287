"""Building the permutohedral lattice. `tf.unique` over rows of coordinates is its hash table."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from detops.arguments import sizes
from detops.arguments.assertions import after, refuse
from detops.portable.arithmetic import exceeds, pinned

MAX_DIMENSIONS = 16
MAX_POSITION = 262144


def lattice_build(positions: tf.Tensor) -> tuple[tf.Tensor, ...]:
    batch, points, dims = sizes(positions)
    corners = dims + 1
    columns = tf.transpose(tf.reshape(_checked(positions), [batch * points, dims]))
    base, rank, weights = _enclose(columns)

    # Points far outnumber their simplices, so those are told apart first. A base is a multiple of
    # `corners` and a rank is less, so their sum holds both.
    image = tf.range(batch * points) // tf.maximum(points, 1)
    simplices, simplex_of = _unique_rows(tf.transpose(tf.concat([[image], (base + rank)[:-1]], 0)))
    keys, vertex_of = _unique_rows(_corner_keys(simplices))
    neighbours = _neighbours(keys)

    # So far, vertices are numbered through the whole batch.
    image = keys[:, 0]
    counts = tf.math.unsorted_segment_sum(tf.ones_like(image), image, batch)
    firsts = tf.cumsum(counts, exclusive=True)
    first = tf.gather(firsts, image)
    vertices = tf.gather(tf.reshape(vertex_of, [-1, corners]), simplex_of)
    places = tf.stack([image, tf.range(tf.size(image)) - first], 1)
    neighbours = tf.maximum(neighbours - first[:, None], -1)
    return (
        tf.reshape(tf.transpose(weights), [batch, points, corners]),
        tf.reshape(vertices, [batch, points, corners]) - firsts[:, None, None],
        # Only the filter's fallback reads this, and it needs no rows past the counts.
        tf.scatter_nd(
            places, neighbours, [batch, tf.maximum(tf.reduce_max(counts), 0), 2 * corners]
        ),
        counts,
    )


def _checked(positions: tf.Tensor) -> tf.Tensor:
    dims = tf.shape(positions)[2]
    dimensions = refuse(
        (dims < 1) | (dims > MAX_DIMENSIONS),
        lambda: [
            "permutohedral_filter: `positions` must have from 1 to the limit of ",
            *(MAX_DIMENSIONS, " dimensions on its last axis, but it has ", dims, "."),
        ],
    )
    in_range = refuse(
        exceeds(tf.abs(positions), MAX_POSITION),
        lambda image, row, _: [
            *("permutohedral_filter: `positions` row ", row, " of image ", image),
            f" must be finite and within the limit of -{MAX_POSITION} to {MAX_POSITION}, ",
            *("but it is ", positions[image, row], "."),
        ],
    )
    return after([dimensions, in_range], positions)


def _enclose(positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """From `(dims, points)` to each simplex's base, ranks and weights: `(dims + 1, points)`.

    It follows `cc/ops/lattice/simplex.h`.
    """
    real, (dims, points) = positions.dtype, sizes(positions)
    corners, axis = dims + 1, tf.range(dims + 1)[:, None]
    size = tf.cast(corners, real)
    k = tf.cast(axis[1:], tf.float64)
    stretch = tf.cast(tf.cast(corners, tf.float64) * math.sqrt(2 / 3), tf.float32)
    scales = tf.cast(tf.cast(stretch, tf.float64) / tf.sqrt(k * (k + 1)), tf.float32)

    scaled = tf.pad(positions * tf.cast(scales, real), [[1, 0], [0, 0]])
    lifted = pinned(tf.cumsum(scaled, exclusive=True, reverse=True) - tf.cast(axis, real) * scaled)
    multiples = tf.round(lifted * (1 / size))
    rest = lifted - multiples * size
    multiples = tf.cast(multiples, tf.int32)

    def count_ahead(rank: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        ahead = (rest[other] > rest) | ((rest[other] == rest) & (other < axis))
        return tf.ensure_shape(rank + tf.cast(ahead, tf.int32), rank.shape)

    rank = tf.foldl(count_ahead, axis[:, 0], tf.zeros_like(multiples), parallel_iterations=1)
    rank += tf.reduce_sum(multiples, 0)
    base, rank = (multiples - rank // corners) * corners, rank % corners

    rest = (lifted - tf.cast(base, real)) * (1 / size)
    places = (dims - rank) * points + tf.range(points)
    rest = tf.reshape(tf.math.unsorted_segment_sum(rest, places, tf.size(rest)), [corners, points])
    return base, rank, tf.concat([rest[:1] + pinned(1 - rest[-1:]), rest[1:] - rest[:-1]], 0)


def _unique_rows(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The distinct rows in the order in which they first occur, and each row's number."""
    distinct, numbers = tf.raw_ops.UniqueV2(x=rows, axis=[0])
    return tf.ensure_shape(distinct, [None, rows.shape[1]]), tf.ensure_shape(numbers, [None])


def _corner_keys(simplices: tf.Tensor) -> tf.Tensor:
    """A vertex's key is its image, then all but the last of its coordinates."""
    corners = sizes(simplices)[1]
    corner = tf.range(corners)[:, None]
    image, rank = simplices[:, None, :1], simplices[:, None, 1:] % corners
    wraps = tf.cast(rank + corner >= corners, tf.int32)
    coordinates = simplices[:, None, 1:] - rank + corner - wraps * corners
    return tf.reshape(tf.concat([image + 0 * corner, coordinates], 2), [-1, corners])


def _neighbours(keys: tf.Tensor) -> tf.Tensor:
    """`(vertices, 2 * corners)`: the next and the previous vertex along each axis, or -1."""
    count, corners = sizes(keys)

    def along(axis: Any) -> tf.Tensor:
        step = tf.pad(1 - corners * tf.one_hot(axis, corners - 1, dtype=tf.int32), [[1, 0]])
        # The vertices keep their numbers, so a higher number is that of a key that is absent.
        found = _unique_rows(tf.concat([keys, keys + step], 0))[1][count:]
        following = tf.where(found < count, found, -1)
        previous = tf.math.unsorted_segment_max(tf.range(count), following, count)
        return tf.stack([following, tf.maximum(previous, -1)], 1)

    pairs = tf.map_fn(along, tf.range(corners), parallel_iterations=1)
    return tf.reshape(tf.transpose(pairs, [1, 0, 2]), [count, 2 * corners])
