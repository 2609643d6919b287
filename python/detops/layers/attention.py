"""Multi-scale deformable attention."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from detops import arguments
from detops._library import raw_op
from detops.arguments import ArgumentValueError, check_shapes, errors_of, flag, integer, sizes
from detops.layers.base import (
    OpLayer,
    Shape,
    count_channels,
    resolve_data_format,
    serializable,
)
from detops.ops import layout

NO_LEARNED_POINTS = (
    "Layer {name!r} has no points of its own: it learns them only if its first call has `queries`."
)


@serializable
class DeformableAttention(OpLayer):
    """Lets each query read a few points of each level of a pyramid (Deformable DETR).

    Called with `queries` and `reference_points`, the layer learns where to sample and how to weigh
    the samples, and starts as the paper's does: each head looks along its own direction, with equal
    weights. If its first call has `locations` and `weights` instead, it learns neither; without its
    two projections it is then `detops.deformable_attention` on a list of maps.

    Args:
        num_heads: It must divide the channels of `features`.
        num_points: Points on each level: an int, or a list with an int for each level.
        project_values: Pass the maps through a dense layer before they are sampled.
        project_output: Pass the result through a dense layer. D-FINE has neither.
        data_format: Of `features`; None follows Keras's setting.

    Call arguments:
        features: A list of maps `(batch, height, width, channels)`, all with the same channels.
        queries: `(batch, queries, any channels)`, with any position embedding added.
        reference_points: `(batch, queries, 2)` as `(x, y)` from 0 to 1, and offsets are then in
            cells of each level; or `(batch, queries, 4)` as `(cx, cy, width, height)`, and they
            scale with that box. An axis of levels may come before the last.
        locations: In place of those two, `(batch, queries, heads, levels, points, 2)`. Where
            `num_points` is a list, one axis of all points replaces `levels, points`.
        weights: With `locations`, and of its shape less the last axis. No softmax is applied.
        padding_masks: Optional `(batch, height, width)` booleans for each map. The cells that are
            True count as 0.

    Returns:
        `(batch, queries, channels)`.

    Example:

    >>> features = [tf.ones((1, 8, 8, 32)), tf.ones((1, 4, 4, 32))]
    >>> queries, centres = tf.ones((1, 10, 32)), tf.fill((1, 10, 2), 0.5)
    >>> layer = DeformableAttention(num_heads=8)
    >>> layer(features, queries, centres).shape
    TensorShape([1, 10, 32])
    >>> layer.predict_points(features, queries, centres)[0].shape
    TensorShape([1, 10, 8, 2, 4, 2])
    """

    OPTIONS = ("num_heads", "num_points", "project_values", "project_output", "data_format")

    def __init__(
        self,
        num_heads: int,
        num_points: int | Sequence[int] = 4,
        *,
        project_values: bool = True,
        project_output: bool = True,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = integer("num_heads", num_heads, minimum=1)
        self.num_points: int | tuple[int, ...] = (
            tuple(integer("num_points", count, minimum=1) for count in num_points)
            if isinstance(num_points, Sequence | np.ndarray)
            else integer("num_points", num_points, minimum=1)
        )
        self.project_values = flag("project_values", project_values)
        self.project_output = flag("project_output", project_output)
        self.data_format = resolve_data_format(data_format)
        self.offset_dense: keras.layers.Dense | None = None

    def build(
        self, features_shape: Sequence[Shape] = (), queries_shape: Shape | None = None
    ) -> None:
        # Keras passes no shape for an empty list.
        self._channels = self._count_channels(features_shape)
        levels, points = len(features_shape), self.num_points
        self._counts = (points,) * levels if isinstance(points, int) else tuple(points)
        if len(self._counts) != levels:
            raise ValueError(
                f"`num_points` must have a count for each of the {levels} `features`, "
                f"but it is {points}."
            )
        channels, policy = self._channels, self.dtype_policy
        if self.project_values:
            self.value_dense = self._dense("value_dense", channels, channels, policy)
        if queries_shape is not None:
            if len(queries_shape) != 3 or queries_shape[-1] is None:
                raise ValueError(
                    "`queries` must have shape (batch, queries, channels) with known channels, "
                    f"but its shape is {tuple(queries_shape)}."
                )
            inputs, offsets = queries_shape[-1], self._initial_offsets()
            self.offset_dense = self._dense(
                "offset_dense",
                inputs,
                offsets.size,
                self._wide_dtype,
                kernel_initializer="zeros",
                bias_initializer=keras.initializers.Constant(offsets.ravel().tolist()),
            )
            self.weight_dense = self._dense(
                "weight_dense",
                inputs,
                offsets.size // 2,
                self._wide_dtype,
                kernel_initializer="zeros",
            )
        if self.project_output:
            self.output_dense = self._dense("output_dense", channels, channels, policy)

    def call(
        self,
        features: Sequence[tf.Tensor],
        queries: tf.Tensor | None = None,
        reference_points: tf.Tensor | None = None,
        locations: tf.Tensor | None = None,
        weights: tf.Tensor | None = None,
        padding_masks: Sequence[tf.Tensor] | None = None,
    ) -> tf.Tensor:
        with errors_of(type(self).__name__):
            pairs = {"queries": queries, "reference_points": reference_points}
            pairs |= {"locations": locations, "weights": weights}
            given = [name for name, value in pairs.items() if value is not None]
            if given == ["queries", "reference_points"]:
                locations, weights = self.predict_points(features, queries, reference_points)
            elif given != ["locations", "weights"]:
                raise ArgumentValueError(
                    "pass `queries` and `reference_points`, or else `locations` and `weights`, "
                    f"but the call has {given}."
                )
            locations, weights = self._joined_points(locations, weights)
            values = self._values(features, padding_masks)

        # The raw op, since the function needs the maps' sizes when it is traced.
        attended = raw_op(
            "DeformableAttention",
            values=values,
            levels=self._level_of_each_point(features),
            locations=locations,
            weights=weights,
        )
        attended = tf.reshape(attended, [*sizes(attended)[:2], self._channels])
        return self.output_dense(attended) if self.project_output else attended

    def predict_points(
        self, features: Sequence[tf.Tensor], queries: tf.Tensor, reference_points: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the learned `locations` and `weights`, as `call` takes them."""
        if self.offset_dense is None:
            raise ValueError(NO_LEARNED_POINTS.format(name=self.name))
        queries = arguments.coordinates("queries", queries, self._wide_dtype)
        references = self._reference_of_each_point(reference_points, queries)
        grid = [*sizes(queries)[:2], self.num_heads]
        offsets = tf.reshape(self.offset_dense(queries), [*grid, sum(self._counts), 2])
        if references.shape[-1] == 2:
            width_and_height = self._level_of_each_point(features)[:, :0:-1]
            locations = references + offsets / tf.cast(width_and_height, offsets.dtype)
        else:
            # At first the last point of a level lies on the box's outline.
            share = 0.5 / np.repeat(self._counts, self._counts)[:, None]
            locations = references[..., :2] + offsets * (references[..., 2:] * share)
        weights = tf.nn.softmax(tf.reshape(self.weight_dense(queries), [*grid, sum(self._counts)]))
        shape = [*grid, *self._point_axes]
        return tf.reshape(locations, [*shape, 2]), tf.reshape(weights, shape)

    @property
    def _point_axes(self) -> list[int]:
        if isinstance(self.num_points, int):
            return [len(self._counts), self.num_points]
        return [sum(self._counts)]

    @property
    def _point_levels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self._counts)), self._counts)

    def _count_channels(self, shapes: Sequence[Shape]) -> int:
        is_list = len(shapes) > 0 and all(isinstance(shape, Sequence) for shape in shapes)
        counts = is_list and {count_channels(x, self.data_format, self.num_heads) for x in shapes}
        if not counts or len(counts) > 1:
            raise ValueError(
                "`features` must be a list of maps that have the same channels, "
                f"but its shape is {shapes}."
            )
        return counts.pop()

    def _dense(
        self, name: str, inputs: int, units: int, dtype: Any, **initializers: Any
    ) -> keras.layers.Dense:
        dense = keras.layers.Dense(
            units, dtype=dtype, trainable=self.trainable, name=name, **initializers
        )
        dense.build((None, None, inputs))
        return dense

    def _initial_offsets(self) -> np.ndarray:
        """`(heads, points, 2)`: a level's n-th point lies n steps along its head's direction."""
        angles = 2 * np.pi * np.arange(self.num_heads) / self.num_heads
        directions = np.stack([np.cos(angles), np.sin(angles)], -1)
        directions /= np.abs(directions).max(-1, keepdims=True)
        steps = np.concatenate([np.arange(1, count + 1) for count in self._counts])
        return np.asarray(directions[:, None] * steps[:, None])

    def _grids(self, features: Sequence[tf.Tensor]) -> list[list[Any]]:
        """The height and width of each map."""
        levels = len(self._counts)
        if not isinstance(features, Sequence) or len(features) != levels:
            raise ArgumentValueError(
                f"`features` must be a list of {levels} maps, as when the layer was built, but "
                f"its shape is {keras.tree.map_structure(lambda x: tuple(x.shape), features)}."
            )
        first = 1 if self.data_format == "channels_last" else 2
        return [sizes(tf.convert_to_tensor(x), tf.int64)[first : first + 2] for x in features]

    def _level_of_each_point(self, features: Sequence[tf.Tensor]) -> tf.Tensor:
        """`(points, 3)`: the first cell, the height and the width of its level."""
        rows, first = [], 0
        for height, width in self._grids(features):
            rows.append(tf.convert_to_tensor([first, height, width], tf.int64))
            first += height * width
        return tf.gather(tf.stack(rows), self._point_levels)

    def _reference_of_each_point(self, given: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
        """`(batch, queries, 1, points or 1, 2 or 4)`."""
        references = arguments.coordinates("reference_points", given, self._wide_dtype)
        if references.shape.rank not in (3, 4) or references.shape[-1] not in (2, 4):
            raise ArgumentValueError(
                "`reference_points` must have shape (batch, queries, [levels,] 2 or 4), "
                f"but its shape is {references.shape}."
            )
        levels = f"{len(self._counts)}, " if references.shape.rank == 4 else ""
        check_shapes(
            queries=(queries, "batch, queries, channels"),
            reference_points=(references, f"batch, queries, {levels}coordinates"),
        )
        if not levels:
            return references[:, :, None, None]
        return tf.gather(references, self._point_levels, axis=2)[:, :, None]

    def _joined_points(self, locations: tf.Tensor, weights: tf.Tensor) -> list[tf.Tensor]:
        """Checks both, and gives them one axis of all points."""
        axes = ", ".join(map(str, ["batch", "queries", self.num_heads, *self._point_axes]))
        locations = arguments.coordinates("locations", locations, self._wide_dtype)
        weights = arguments.coordinates("weights", weights, self._wide_dtype)
        check_shapes(locations=(locations, f"{axes}, 2"), weights=(weights, axes))
        return [
            tf.reshape(x, [*sizes(x)[:3], sum(self._counts), *last])
            for x, last in ((locations, [2]), (weights, []))
        ]

    def _values(
        self, features: Sequence[tf.Tensor], padding_masks: Sequence[tf.Tensor] | None
    ) -> tf.Tensor:
        """`(batch, cells, heads, depth)`."""
        maps = [layout.channels_last(self._to_compute_dtype(x), self.data_format) for x in features]
        for level in maps:
            check_shapes(features=(level, f"batch, height, width, {self._channels}"))
        values = _joined_levels(maps)
        if self.project_values:
            values = self.value_dense(values)
        if padding_masks is not None:
            values = tf.where(_padding(padding_masks, maps), tf.zeros([], values.dtype), values)
        depth = self._channels // self.num_heads
        return tf.reshape(values, [*sizes(values)[:2], self.num_heads, depth])


def _joined_levels(maps: Sequence[tf.Tensor]) -> tf.Tensor:
    """From maps to `(batch, cells, channels)`."""
    shapes = [(batch, height * width, last) for batch, height, width, last in map(sizes, maps)]
    return tf.concat(list(map(tf.reshape, maps, shapes)), 1)


def _padding(masks: Sequence[tf.Tensor], maps: Sequence[tf.Tensor]) -> tf.Tensor:
    """`(batch, cells, 1)` booleans."""
    wanted = [level.shape[:3] for level in maps]
    fits = isinstance(masks, Sequence) and len(masks) == len(maps)
    if not fits or not all(
        mask.dtype == tf.bool and shape.is_compatible_with(mask.shape)
        for mask, shape in zip(masks, wanted, strict=True)
    ):
        found = keras.tree.map_structure(lambda x: f"{x.dtype.name} {x.shape}", masks)
        raise ArgumentValueError(
            f"`padding_masks` must be a list of booleans of shapes {list(map(tuple, wanted))}, "
            f"but it is {found}."
        )
    return _joined_levels([mask[..., None] for mask in masks])
