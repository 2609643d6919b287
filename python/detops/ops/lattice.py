"""Gaussian filtering in many dimensions, on the permutohedral lattice."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from detops import arguments
from detops._library import raw_op
from detops.arguments import TensorLike, cheap, op_function
from detops.ops import layout
from detops.ops.gradients import Forward, gradient_of, refuse_gradient_of

NORMALIZATIONS = (None, "after", "before", "symmetric")

RunOp = Callable[..., Any]
"""`raw_op`, or a function that runs the op's fallback in its place."""


class Lattice(NamedTuple):
    """A filter that is ready to be applied: the inputs of the raw op, less the values."""

    splat_weights: tf.Tensor
    slice_weights: tf.Tensor
    vertices: tf.Tensor
    neighbours: tf.Tensor
    counts: tf.Tensor

    @classmethod
    def build(cls, positions: tf.Tensor, normalize: str | None, run: RunOp = raw_op) -> Lattice:
        """Builds one for `(batch, points, dimensions)`, with the normalisation in its weights."""
        arguments.choice("normalize", normalize, NORMALIZATIONS)
        weights, *structure = run("LatticeBuild", positions=positions)
        plain = cls(weights, weights, *structure)
        if normalize is None:
            return plain
        ones = cheap.fill([*arguments.sizes(weights)[:2], 1], 1, weights.dtype)
        mass = plain.filter(ones, run) + 1e-20
        scaled = weights * (tf.math.rsqrt(mass) if normalize == "symmetric" else 1 / mass)
        return plain._replace(
            splat_weights=weights if normalize == "after" else scaled,
            slice_weights=weights if normalize == "before" else scaled,
        )

    def filter(self, values: tf.Tensor, run: RunOp = raw_op) -> tf.Tensor:
        """Filters `(batch, points, channels)`."""
        return run("LatticeFilter", values=values, **self._asdict())


@op_function
def permutohedral_filter(
    values: TensorLike,
    positions: TensorLike,
    *,
    normalize: str | None = None,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Replaces each point's values by a Gaussian-weighted sum over the points of its image.

    Approximates a multiple of `sum_m exp(-|p_n - p_m|^2 / 2) * values_m`, the point itself
    included, in time linear in the points. Gradients reach `values` and `positions`, and are those
    of the approximation itself.

    Args:
        values: Float tensor `(batch, ..., channels)`, with one or more middle axes.
        positions: `(batch, ..., dimensions)`, with 1 to 16 dimensions, each divided by its standard
            deviation and within ±262144.
        normalize: With `n` the filter of ones: None; "after", which divides the result by `n` and
            so gives a weighted mean; "before", which divides the values; or "symmetric", which
            divides both by the root of `n`.
        data_format: "channels_last" or "channels_first", for both arguments.

    Returns:
        A tensor with the shape and type of `values`.

    Example:

    >>> values = [[[1.0], [3.0], [10.0]]]
    >>> means = permutohedral_filter(values, [[[0.0], [0.0], [50.0]]], normalize="after")
    >>> means[0, :, 0].numpy().round(3).tolist()
    [2.0, 2.0, 10.0]
    """
    values = arguments.point_cloud("values", arguments.floats("values", values), data_format)
    positions = arguments.coordinates("positions", positions, arguments.real_type(values.dtype))
    positions = arguments.point_cloud("positions", positions, data_format)
    grid = arguments.shared_grid(data_format, values=values, positions=positions)

    values, positions = (layout.channels_last(x, data_format) for x in (values, positions))
    filtered = Lattice.build(flattened(positions, grid), normalize).filter(flattened(values, grid))
    return layout.in_format(cheap.reshape(filtered, arguments.sizes(values)), data_format)


def flattened(value: tf.Tensor, grid: list[Any]) -> tf.Tensor:
    """`(batch, points, channels)`."""
    points = grid[1]
    for size in grid[2:]:
        points = points * size
    return cheap.reshape(value, [grid[0], points, arguments.sizes(value)[-1]])


@gradient_of("LatticeBuild")
def _build_gradient(forward: Forward, grad: tf.Tensor, *integers: Any) -> dict[str, Any]:
    return {"positions": lambda: forward.call("LatticeBuildGrad", grad=grad)}


@gradient_of("LatticeFilter")
def _filter_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    # The blurs do not commute, so the filter is not symmetric: its transpose runs backwards.
    transposed = {
        "values": grad,
        "splat_weights": forward.inputs["slice_weights"],
        "slice_weights": forward.inputs["splat_weights"],
        "reverse": not forward.attrs["reverse"],
    }
    values = forward.inputs["values"]
    return {
        "values": lambda: forward.call("LatticeFilter", **transposed),
        "slice_weights": lambda: forward.call("LatticeFilterWeightsGrad", grad=grad),
        "splat_weights": lambda: forward.call(
            "LatticeFilterWeightsGrad", grad=values, **transposed
        ),
    }


for _op in ("LatticeBuildGrad", "LatticeFilterWeightsGrad"):
    refuse_gradient_of(_op, "the `positions` of permutohedral_filter or the widths of dense_crf")
