"""Checks the shapes of dense tensors."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from detops.arguments.errors import ArgumentValueError
from detops.arguments.scalars import choice

DATA_FORMATS = ("channels_last", "channels_first")


def sizes(value: tf.Tensor, dtype: tf.DType = tf.int32) -> list[Any]:
    """The size of each axis: an int where it is known, and else a scalar tensor."""
    if None not in (known := list(value.shape)):
        return known
    dynamic = tf.shape(value, dtype)
    return [dynamic[axis] if size is None else size for axis, size in enumerate(known)]


def agree(first: tf.Tensor, second: tf.Tensor, axes: int) -> bool:
    """Whether the first `axes` of two tensors of known rank may have the same sizes."""
    pairs = zip(range(axes), first.shape, second.shape, strict=False)
    return all(one == other or one is None or other is None for _, one, other in pairs)


def with_rank(name: str, value: tf.Tensor, rank: int, axes: str) -> tf.Tensor:
    """Checks the rank, now if it is known and else at run time. `axes` describes the shape."""
    if value.shape.rank is None:
        return tf.ensure_shape(value, [None] * rank)
    if value.shape.rank != rank:
        raise ArgumentValueError(
            f"`{name}` must have shape {axes}, but its shape is {value.shape}."
        )
    return value


def feature_map(name: str, value: tf.Tensor, data_format: str) -> tf.Tensor:
    """Checks a batch of 2-D maps."""
    first = choice("data_format", data_format, DATA_FORMATS) == "channels_first"
    axes = "(batch, channels, height, width)" if first else "(batch, height, width, channels)"
    return with_rank(name, value, 4, axes)


def point_cloud(name: str, value: tf.Tensor, data_format: str) -> tf.Tensor:
    """Checks for a batch axis, one or more axes of points, and channels."""
    choice("data_format", data_format, DATA_FORMATS)
    if value.shape.rank is None or value.shape.rank < 3:
        raise ArgumentValueError(
            f"`{name}` must have a batch axis, at least one axis of points and a channel axis, "
            f"but its shape is {value.shape}."
        )
    return value


def shared_grid(data_format: str, **pair: tf.Tensor) -> list[Any]:
    """The sizes of all axes but the channels, in which two point clouds must agree."""
    (name, value), (other_name, other) = pair.items()

    def without_channels(axes: list[Any]) -> list[Any]:
        return axes[:-1] if data_format == "channels_last" else [axes[0], *axes[2:]]

    known, other_known = (tf.TensorShape(without_channels(list(x.shape))) for x in (value, other))
    if not known.is_compatible_with(other_known):
        raise ArgumentValueError(
            f"`{name}` and `{other_name}` must differ only in their channels, "
            f"but their shapes are {value.shape} and {other.shape}."
        )
    if known.is_fully_defined() and other_known.is_fully_defined():
        return list(known)
    # Joining two empty slices checks the sizes at run time, and unlike an assertion under XLA too.
    slices = [tf.zeros([*without_channels(sizes(x)), 0]) for x in (value, other)]
    joined = tf.concat(slices, -1, name=f"{name}_and_{other_name}_must_differ_only_in_channels")
    return sizes(joined)[:-1]


def check_shapes(**arguments: tuple[tf.Tensor, str]) -> None:
    """Refuses a tensor that cannot have the shape described beside it.

    A description such as `"batch, anchors, 4"` lists sizes and names. A name stands for
    the same size wherever it occurs. The first entry may be `...` for any number of axes,
    or in brackets for an axis that may be absent. Unknown sizes fit anything.
    """
    seen: dict[str, tuple[int, str]] = {}
    for argument, (value, description) in arguments.items():
        if value.shape.rank is None:
            continue
        shape, axes = tuple(value.shape), description.split(", ")
        problem = f"`{argument}` must have shape ({description}), but its shape is {shape}"
        if not _rank_fits(len(shape), axes):
            raise ArgumentValueError(f"{problem}.")

        for axis, size in zip(reversed(axes), reversed(shape), strict=False):
            name = axis.strip("[]")
            if size is None or name == "...":
                continue
            if name.isdigit() and size != int(name):
                raise ArgumentValueError(f"{problem}.")
            expected, source = seen.setdefault(name, (size, argument))
            if size != expected:
                raise ArgumentValueError(f"{problem}, while `{source}` has {name} = {expected}.")


def _rank_fits(rank: int, axes: list[str]) -> bool:
    if axes[0] == "...":
        return rank >= len(axes) - 1
    return rank == len(axes) or (axes[0].startswith("[") and rank == len(axes) - 1)
