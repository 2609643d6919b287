"""Argument checks for the functions that are plain tensor code, with no kernel to do them."""

import math
from typing import Any

import tensorflow as tf

from detops.ops.arguments import ArgumentValueError, TensorLike, coordinates, number


def real_tensors(**arguments: tuple[TensorLike, str]) -> list[tf.Tensor]:
    """Converts all to float32, or all to float64 if one is, then applies `check_shapes`."""
    double = any(getattr(value, "dtype", None) == "float64" for value, _ in arguments.values())
    converted = {
        name: (coordinates(name, value, tf.float64 if double else tf.float32), description)
        for name, (value, description) in arguments.items()
    }
    check_shapes(**converted)
    return [value for value, _ in converted.values()]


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


def number_in(name: str, value: Any, lowest: float, highest: float = math.inf) -> float:
    """Checks a Python or NumPy number against a closed range."""
    checked = number(name, value)
    if not lowest <= checked <= highest:
        bounds = f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
        raise ArgumentValueError(f"`{name}` must be {bounds}, but it is {value}.")
    return checked
