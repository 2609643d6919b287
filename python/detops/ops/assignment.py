"""The linear assignment problem, with which DETR matches queries to true boxes."""

from __future__ import annotations

import tensorflow as tf

from detops import arguments
from detops._library import raw_op
from detops.arguments import ArgumentTypeError, TensorLike, cheap, op_function


@op_function
def linear_assignment(costs: TensorLike, counts: TensorLike | None = None) -> tf.Tensor:
    """Finds each image's one-to-one matching of least total cost, as SciPy does.

    Every row is matched, or every real column if there are fewer of those. Sums are float64, and
    where several matchings are best, every device picks the same one. An image with NaN or -inf in
    a real column, or with no matching of finite cost, gets no matches and raises no error, so that
    one overflow under loss scaling does not end the training.

    Args:
        costs: `(batch, rows, columns)`, such as queries by true boxes. +inf forbids a pair.
        counts: Optional `(batch,)`: only this many columns of an image are real, from the first.

    Returns:
        Int32 `(batch, rows)`: the column of each row, or -1.

    Example:

    >>> costs = [[[1, 2, 0], [9, 9, 0], [2, 9, 0]]]
    >>> linear_assignment(costs, counts=[2]).numpy().tolist()
    [[1, -1, 0]]
    """
    if hasattr(costs, "counts"):
        raise ArgumentTypeError("`costs` holds the counts too. Pass its two fields, as `*costs`.")
    costs = arguments.tensor("costs", costs)
    # Float32 would round integers past 2^24.
    costs = arguments.coordinates("costs", costs, tf.float64 if costs.dtype.is_integer else None)
    costs = arguments.with_rank("costs", costs, 3, "(batch, rows, columns)")
    if counts is None:
        batch, _, columns = arguments.sizes(costs)
        counts = cheap.fill([batch], columns, tf.int32)
    counts = arguments.with_rank("counts", arguments.indices("counts", counts), 1, "(batch,)")
    return raw_op("LinearAssignment", costs=costs, counts=counts)


tf.no_gradient("DetopsLinearAssignment")
