"""Deformable attention, one corner of one point at a time."""

import itertools
from typing import NamedTuple

import numpy as np


class Corner(NamedTuple):
    """One of the four cells round a point, for every image, query and head."""

    point: int
    cells: tuple  # an index into `values`
    on_map: np.ndarray
    share: np.ndarray  # its bilinear weight
    slopes: np.ndarray  # the derivatives of that by the location's x and y

    def read(self, values):
        return np.where(self.on_map[..., None], values[self.cells].astype(np.float64), 0)


def _points(level_shapes, locations, weights, points_per_level):
    """Returns each point's `(first cell, height, width)`, and the tensors with one such axis."""
    if points_per_level is None:
        points_per_level = [weights.shape[4]] * len(level_shapes)
    cells = np.prod(level_shapes, axis=1)
    levels = np.column_stack([np.cumsum(cells) - cells, level_shapes])
    shape = *weights.shape[:3], sum(points_per_level)
    return (
        np.repeat(levels, points_per_level, axis=0).tolist(),
        locations.reshape(*shape, 2),
        weights.reshape(shape).astype(np.float64),
    )


def _corners(values, levels, locations):
    real = np.float64 if values.dtype == np.float64 else np.float32
    image, _, head = np.indices(locations.shape[:3])
    for point, (first, height, width) in enumerate(levels):
        size = np.array([width, height])
        at = locations[..., point, :].astype(real) * size.astype(real) - real(0.5)
        low = np.floor(at).astype(np.float64)
        for step in map(np.array, itertools.product((0, 1), repeat=2)):
            on_map = ((low + step >= 0) & (low + step < size)).all(-1)
            cell = first + (low + step).clip(0, size - 1).astype(int) @ (1, width)
            shares = np.where(step, at - low, 1 - (at - low))
            slopes = (2 * step - 1) * size * shares[..., ::-1]
            yield Corner(point, (image, cell, head), on_map, shares.prod(-1), slopes)


def deformable_attention(values, level_shapes, locations, weights, *, points_per_level=None):
    levels, locations, weights = _points(level_shapes, locations, weights, points_per_level)
    (batch, queries, heads, _), depth = weights.shape, values.shape[-1]
    attended = np.zeros((batch, queries, heads, depth))
    for corner in _corners(values, levels, locations):
        attended += (weights[..., corner.point] * corner.share)[..., None] * corner.read(values)
    return attended.reshape(batch, queries, heads * depth)


def deformable_attention_grad(
    upstream, values, level_shapes, locations, weights, *, points_per_level=None
):
    shape = weights.shape
    levels, locations, weights = _points(level_shapes, locations, weights, points_per_level)
    upstream = upstream.astype(np.float64).reshape(*shape[:3], values.shape[-1])
    to_values, to_locations, to_weights = (np.zeros(x.shape) for x in (values, locations, weights))
    for corner in _corners(values, levels, locations):
        weight = weights[..., corner.point]
        spread = (weight * corner.share)[..., None] * upstream
        np.add.at(to_values, corner.cells, np.where(corner.on_map[..., None], spread, 0))
        product = (upstream * corner.read(values)).sum(-1)
        to_weights[..., corner.point] += corner.share * product
        to_locations[..., corner.point, :] += (weight * product)[..., None] * corner.slopes
    return {
        "values": to_values,
        "locations": to_locations.reshape(*shape, 2),
        "weights": to_weights.reshape(shape),
    }
