"""Filtering on a lattice that has been built: splat, blur, slice."""

from __future__ import annotations

import math

import tensorflow as tf

from detops.arguments import real_type, sizes


def lattice_filter(
    values: tf.Tensor,
    splat_weights: tf.Tensor,
    slice_weights: tf.Tensor,
    vertices: tf.Tensor,
    neighbours: tf.Tensor,
    counts: tf.Tensor,
    reverse: bool,
) -> tf.Tensor:
    real, (batch, points, corners) = real_type(values.dtype), sizes(vertices)
    channels = sizes(values)[2]

    # One table holds every image's vertices, after a row of zeros for absent neighbours.
    most = tf.maximum(tf.reduce_max(counts), 0)
    firsts = 1 + most * tf.range(batch)[:, None, None]
    neighbours = neighbours[:, :most]
    present = (neighbours >= 0) & (tf.range(most) < counts[:, None])[..., None]
    neighbours = tf.reshape(tf.where(present, neighbours + firsts, 0), [batch * most, corners, 2])
    neighbours = tf.transpose(tf.pad(neighbours, [[1, 0], [0, 0], [0, 0]]), [1, 2, 0])

    point = tf.broadcast_to(
        tf.reshape(tf.range(batch * points), [batch, points, 1]), tf.shape(vertices)
    )
    entries = tf.cast(
        tf.stack([tf.reshape(x, [-1]) for x in (point, vertices + firsts)], 1), tf.int64
    )
    shape = tf.cast(tf.stack([batch * points, 1 + batch * most]), tf.int64)

    def matrix(weights: tf.Tensor) -> tf.SparseTensor:
        return tf.SparseTensor(entries, tf.reshape(weights, [-1]), shape)

    def blur(table: tf.Tensor, pair: tf.Tensor) -> tf.Tensor:
        sides = tf.gather(table, pair[0]) + tf.gather(table, pair[1])
        return tf.ensure_shape(table + 0.5 * sides, table.shape)

    rows = tf.reshape(tf.cast(values, real), [batch * points, channels])
    table = tf.sparse.sparse_dense_matmul(matrix(splat_weights), rows, adjoint_a=True)
    table = (tf.foldr if reverse else tf.foldl)(blur, neighbours, table, parallel_iterations=1)
    gain = 1 / (1 + tf.constant(0.5, real) ** tf.cast(corners - 1, real))
    filtered = tf.sparse.sparse_dense_matmul(matrix(slice_weights), gain * table)
    return tf.reshape(tf.cast(filtered, values.dtype), [batch, points, channels])


def mean_field_update(
    logits: tf.Tensor, base: tf.Tensor, gains: tf.Tensor, **lattice: tf.Tensor
) -> tf.Tensor:
    def read(rows: tf.Tensor) -> tf.Tensor:
        rows = tf.cast(rows, gains.dtype)
        ruled_out = tf.reduce_all(rows == -math.inf, -1, keepdims=True)
        return tf.cond(
            tf.reduce_any(ruled_out),
            lambda: tf.where(ruled_out, tf.zeros([], rows.dtype), rows),
            lambda: rows,
        )

    messages = lattice_filter(tf.nn.softmax(read(logits)), **lattice, reverse=False)
    return tf.cast(read(base) + gains * messages, logits.dtype)
