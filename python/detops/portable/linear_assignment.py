"""The linear assignment problem, by shortest augmenting paths (Crouse, 2016), in float64.

Each "source", on the shorter side of the matrix, is given a "target" on the longer. Sums and ties
go as in `cc/ops/linear_assignment/problem.h`, so this picks the same of several best matchings.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import tensorflow as tf

from detops.arguments import sizes
from detops.arguments.assertions import after, refuse, require_shape
from detops.portable.arithmetic import pinned

FUNCTION = "linear_assignment"
MAX_SHORTER, MAX_LONGER = 8192, 1 << 24


class _Matching(NamedTuple):
    """The sources before `next_source` are matched, unless one could not be."""

    next_source: tf.Tensor
    feasible: tf.Tensor
    target_of: tf.Tensor
    source_of: tf.Tensor
    source_duals: tf.Tensor
    target_duals: tf.Tensor


class _Search(NamedTuple):
    """Dijkstra's search for a free target. `source` owns `target`, the last one scanned."""

    source: tf.Tensor
    target: tf.Tensor
    lowest: tf.Tensor
    distances: tf.Tensor
    reached_from: tf.Tensor
    scanned: tf.Tensor


def linear_assignment(costs: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    costs, counts = _checked(costs, counts)
    batch, rows, _ = sizes(costs)

    def match(image: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        matrix, count = image
        matrix = tf.cast(matrix[:, :count], tf.float64)
        by_column = count <= rows
        matrix = tf.cond(by_column, lambda: tf.transpose(matrix), lambda: matrix)
        found = _solve(matrix, tf.reduce_all(matrix > -math.inf))
        matches = tf.cond(by_column, lambda: found.source_of, lambda: found.target_of)
        return tf.reshape(tf.where(found.feasible, matches, -1), [rows])

    matches = tf.cond(
        tf.size(counts) > 0,
        lambda: tf.map_fn(match, (costs, counts), fn_output_signature=tf.int32),
        lambda: tf.zeros([batch, rows], tf.int32),
    )
    return tf.reshape(matches, [batch, rows])


def _checked(costs: tf.Tensor, counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    shape = tf.shape(costs, tf.int64)
    checks = [
        require_shape(FUNCTION, "counts", counts, sizes(costs, tf.int64)[:1]),
        refuse(
            (tf.reduce_min(shape[1:]) > MAX_SHORTER) | (tf.reduce_max(shape[1:]) > MAX_LONGER),
            lambda: [
                f"{FUNCTION}: `costs` is past the limit of {MAX_SHORTER} on the shorter side of a ",
                *("matrix and 2^24 on the longer: its shape is ", shape, "."),
            ],
        ),
    ]
    counts = after(checks, counts)
    in_range = refuse(
        (counts < 0) | (tf.cast(counts, tf.int64) > shape[2]),
        lambda image: [
            *(f"{FUNCTION}: `counts` row ", image, " must be from 0 to the ", shape[2]),
            *(" columns of `costs`, but it is ", counts[image], "."),
        ],
    )
    return after([in_range], (costs, counts))


def _solve(costs: tf.Tensor, feasible: tf.Tensor) -> _Matching:
    """Matches every row of `(sources, targets)` costs."""
    sources, targets = sizes(costs)

    def add_source(old: _Matching) -> _Matching:
        path = _shortest_path(costs, old)
        feasible = tf.math.is_finite(path.lowest)
        gains = tf.where(path.scanned, path.lowest - path.distances, 0)
        source_gains = tf.gather(tf.pad(gains, [[1, 0]]), old.target_of + 1)
        source_gains = tf.where(tf.range(sources) == old.next_source, path.lowest, source_gains)
        target_of, source_of = _augmented(
            old, path.reached_from, tf.where(feasible, path.target, -1)
        )
        return _Matching(
            old.next_source + 1,
            feasible,
            target_of,
            source_of,
            old.source_duals + source_gains,
            old.target_duals - gains,
        )

    start = _Matching(
        next_source=tf.constant(0),
        feasible=feasible,
        target_of=tf.fill([sources], -1),
        source_of=tf.fill([targets], -1),
        source_duals=tf.zeros([sources], tf.float64),
        target_duals=tf.zeros([targets], tf.float64),
    )
    return _loop(lambda state: state.feasible & (state.next_source < sources), add_source, start)


def _shortest_path(costs: tf.Tensor, matching: _Matching) -> _Search:
    """Ends at a free target, or with `lowest` infinite if every way to one is forbidden."""
    never = tf.constant(math.inf, tf.float64)
    is_free = matching.source_of < 0

    def scan(old: _Search) -> _Search:
        through = pinned(old.lowest + costs[old.source]) - matching.source_duals[old.source]
        through = pinned(through) - matching.target_duals
        closer = ~old.scanned & (through < old.distances)
        distances = tf.where(closer, through, old.distances)
        open_distances = tf.where(old.scanned, never, distances)
        lowest = tf.reduce_min(open_distances)
        # Among the nearest, a free target comes first, and then the lowest index.
        preference = tf.where(open_distances == lowest, tf.where(is_free, 2, 1), 0)
        target = tf.argmax(preference, output_type=tf.int32)
        return _Search(
            matching.source_of[target],
            target,
            lowest,
            distances,
            tf.where(closer, old.source, old.reached_from),
            _with_entry(old.scanned, target, True),
        )

    targets = tf.shape(is_free)
    start = _Search(
        matching.next_source,
        tf.constant(-1),
        tf.zeros([], tf.float64),
        tf.fill(targets, never),
        tf.fill(targets, -1),
        tf.fill(targets, False),
    )
    return _loop(lambda state: (state.source >= 0) & (state.lowest < never), scan, start)


def _augmented(matching: _Matching, reached_from: tf.Tensor, end: tf.Tensor) -> Any:
    """Walks back from the target `end`, giving each target to the source that reached it."""

    def step(state: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        target, target_of, source_of = state
        source = reached_from[target]
        return (
            target_of[source],
            _with_entry(target_of, source, target),
            _with_entry(source_of, target, source),
        )

    start = end, matching.target_of, matching.source_of
    return _loop(lambda state: state[0] >= 0, step, start)[1:]


def _with_entry(vector: tf.Tensor, index: tf.Tensor, value: Any) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(vector, [[index]], [value])


def _loop(condition: Any, step: Any, state: Any) -> Any:
    """`tf.while_loop` over one structure of tensors, of which only the ranks need be known."""
    ranks = tf.nest.map_structure(lambda x: tf.TensorShape([None] * x.shape.rank), state)
    return tf.while_loop(condition, lambda x: [step(x)], [state], shape_invariants=[ranks])[0]
