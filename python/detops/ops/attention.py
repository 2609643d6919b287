"""Multi-scale deformable attention."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from detops import arguments
from detops._library import raw_op
from detops.arguments import ArgumentTypeError, ArgumentValueError, TensorLike, cheap, op_function
from detops.ops.gradients import Forward, gradient_of, refuse_gradient_of


@op_function
def deformable_attention(
    values: TensorLike,
    level_shapes: Sequence[Sequence[int]],
    locations: TensorLike,
    weights: TensorLike,
    *,
    points_per_level: Sequence[int] | None = None,
) -> tf.Tensor:
    """Sums weighted bilinear samples of a pyramid for each query and head (Deformable DETR).

    A location runs from 0 at a level's left or top edge to 1 at its right or bottom edge, and cells
    off the map count as 0. The samples are never stored. Gradients reach `values`, `locations` and
    `weights`. A location or weight that is not finite makes its query's head NaN.

    Args:
        values: Float tensor `(batch, cells, heads, depth)`: each level row by row, one level after
            another.
        level_shapes: The `(height, width)` of each level, known when the call is traced.
        locations: `(batch, queries, heads, levels, points, 2)`, each `(x, y)`.
        weights: `(batch, queries, heads, levels, points)`. No softmax is applied.
        points_per_level: How many points each level has, as in D-FINE and RT-DETRv2. `locations`
            and `weights` then have one axis of all points in place of `levels, points`.

    Returns:
        `(batch, queries, heads * depth)`, typed like `values`.

    Example:

    >>> values = tf.reshape([1.0, 3.0, 10.0], (1, 3, 1, 1))  # a level of 1 x 2, and one of 1 x 1
    >>> centres, weights = tf.fill((1, 1, 1, 2, 1, 2), 0.5), tf.ones((1, 1, 1, 2, 1))
    >>> deformable_attention(values, [(1, 2), (1, 1)], centres, weights).numpy().tolist()
    [[[12.0]]]
    """
    values = arguments.floats("values", values)
    values = arguments.with_rank("values", values, 4, "(batch, cells, heads, depth)")
    real = arguments.real_type(values.dtype)
    locations = arguments.coordinates("locations", locations, real)
    weights = arguments.coordinates("weights", weights, real)
    shapes = checked_level_shapes(level_shapes)
    values = _with_cells(values, shapes)

    points = "levels, points" if points_per_level is None else "points"
    axes = f"batch, queries, heads, {points}"
    rank = 1 + axes.count(",")
    locations = arguments.with_rank("locations", locations, rank + 1, f"({axes}, 2)")
    weights = arguments.with_rank("weights", weights, rank, f"({axes})")
    arguments.check_shapes(
        values=(values, "batch, cells, heads, depth"),
        locations=(locations, f"{axes}, 2"),
        weights=(weights, axes),
    )
    if points_per_level is None:
        locations, weights, counts = _with_one_axis_of_points(locations, weights, len(shapes))
    else:
        counts = checked_points(points_per_level, len(shapes))
        if locations.shape[3] not in (None, sum(counts)):
            raise ArgumentValueError(
                f"`points_per_level` = {list(counts)} adds up to {sum(counts)} points, "
                f"but `locations` has shape {locations.shape}."
            )

    levels = _level_of_each_point(shapes, counts)
    attended = raw_op(
        "DeformableAttention", values=values, levels=levels, locations=locations, weights=weights
    )
    batch, queries, heads, depth = arguments.sizes(attended)
    return cheap.reshape(attended, [batch, queries, heads * depth])


def checked_level_shapes(level_shapes: Any) -> tuple[tuple[int, int], ...]:
    """Checks `level_shapes`, and returns it in Python ints."""
    rows = _known("level_shapes", level_shapes)
    if rows.ndim != 2 or rows.shape[1] != 2 or len(rows) == 0:
        raise ArgumentValueError(
            f"`level_shapes` must be a list of (height, width), but it is {level_shapes!r}."
        )
    return tuple(arguments.int_pair("level_shapes", list(row)) for row in rows)


def checked_points(points_per_level: Any, levels: int) -> tuple[int, ...]:
    """Checks `points_per_level`, and returns it in Python ints."""
    counts = _known("points_per_level", points_per_level)
    if counts.shape != (levels,):
        raise ArgumentValueError(
            f"`points_per_level` must have a count for each of the {levels} `level_shapes`, "
            f"but it is {points_per_level!r}."
        )
    return tuple(arguments.integer("points_per_level", count, minimum=0) for count in counts)


def _known(name: str, value: Any) -> np.ndarray:
    """Nested lists, an array or constant tensors, as an array of Python numbers."""

    def constant(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return [constant(item) for item in part]
        if isinstance(part, int):
            return part
        if tf.is_tensor(part) and (part := tf.get_static_value(part)) is None:
            raise ArgumentTypeError(
                f"`{name}` must be known when the call is traced, but it is {value!r}. "
                "Take it from `.shape`, not from `tf.shape`."
            )
        return list(part) if isinstance(part, tf.TensorShape) else np.asarray(part).tolist()

    return np.array(constant(value), object)


def _with_cells(values: tf.Tensor, shapes: Sequence[tuple[int, int]]) -> tf.Tensor:
    cells = sum(height * width for height, width in shapes)
    if values.shape[1] is None:
        return tf.ensure_shape(values, [None, cells, None, None], "values_must_fit_level_shapes")
    if values.shape[1] != cells:
        raise ArgumentValueError(
            f"`level_shapes` = {list(shapes)} has {cells} cells, but `values` has "
            f"{values.shape[1]}: its shape is {values.shape}."
        )
    return values


def _with_one_axis_of_points(
    locations: tf.Tensor, weights: tf.Tensor, levels: int
) -> tuple[tf.Tensor, tf.Tensor, Any]:
    """Joins the axes of levels and points, and returns the points of each level too."""

    def joined(name: str, tensor: tf.Tensor) -> tf.Tensor:
        if tensor.shape[3] not in (None, levels):
            raise ArgumentValueError(
                f"`{name}` must have {levels} levels on axis 3, as `level_shapes` has, "
                f"but its shape is {tensor.shape}."
            )
        sizes = arguments.sizes(tensor)
        shape = [*sizes[:3], levels * sizes[4], *sizes[5:]]
        return cheap.reshape(tensor, shape, f"{name}_must_fit_level_shapes")

    points = arguments.sizes(locations)[4]
    return joined("locations", locations), joined("weights", weights), [points] * levels


def _level_of_each_point(shapes: Sequence[tuple[int, int]], counts: Any) -> tf.Tensor:
    """The raw op's `levels`."""
    cells = np.prod(shapes, axis=1)
    levels = np.column_stack([np.cumsum(cells) - cells, shapes]).astype(np.int64)
    if tf.is_tensor(counts[0]):  # Then all counts are the same.
        return tf.repeat(levels, counts[0], axis=0)
    rows = np.repeat(levels, counts, axis=0)
    return cheap.constant(tuple(rows.ravel().tolist()), tf.int64, rows.shape)


@gradient_of("DeformableAttention")
def _gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    grads = functools.cache(lambda: forward.call("DeformableAttentionGrad", grad=grad))
    names = "values", "locations", "weights"
    return {name: lambda n=n: grads()[n] for n, name in enumerate(names)}


refuse_gradient_of("DeformableAttentionGrad", "the inputs of deformable_attention")
