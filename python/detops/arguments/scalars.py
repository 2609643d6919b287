"""Arguments that are Python values: sizes, thresholds, flags and names."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from detops.arguments.errors import ArgumentTypeError, ArgumentValueError

IntPair: TypeAlias = int | Sequence[int]
"""One int for both axes, or `(y, x)`."""

_R = TypeVar("_R")

# The plain types come first, since a test for an abstract one is slow.
_INTEGERS = (int, numbers.Integral)
_NUMBERS = (float, int, numbers.Real)


def integer(name: str, value: Any, minimum: int | None = None) -> int:
    """Checks a Python or NumPy integer."""
    if isinstance(value, bool) or not isinstance(value, _INTEGERS):
        raise ArgumentTypeError(f"`{name}` must be an int, but it is {value!r}.")
    if minimum is not None and int(value) < minimum:
        raise ArgumentValueError(f"`{name}` must be at least {minimum}, but it is {value}.")
    if abs(int(value)) >= 2**63:
        raise ArgumentValueError(f"`{name}` must fit in 64 bits, but it is {value}.")
    return int(value)


def number(name: str, value: Any) -> float:
    """Checks a Python or NumPy number."""
    if isinstance(value, bool) or not isinstance(value, _NUMBERS):
        raise ArgumentTypeError(f"`{name}` must be a number, but it is {value!r}.")
    return float(value)


def number_in(name: str, value: Any, lowest: float, highest: float = math.inf) -> float:
    """Checks a Python or NumPy number against a closed range."""
    checked = number(name, value)
    if not lowest <= checked <= highest:
        bounds = f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
        raise ArgumentValueError(f"`{name}` must be {bounds}, but it is {value}.")
    return checked


def flag(name: str, value: Any) -> bool:
    """Checks a Python or NumPy bool."""
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"`{name}` must be True or False, but it is {value!r}.")
    return bool(value)


def int_pair(name: str, value: Any, minimum: int = 1) -> tuple[int, int]:
    """Checks one int or a pair of them, and returns `(y, x)`."""
    if isinstance(value, int):
        return (integer(name, value, minimum),) * 2
    if isinstance(value, np.ndarray):
        value = value.tolist()
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str)
    pair = tuple(value) if is_sequence else (value, value)
    if len(pair) != 2:
        raise ArgumentValueError(f"`{name}` must be an int or a pair, but it is {value!r}.")
    return integer(name, pair[0], minimum), integer(name, pair[1], minimum)


def choice(name: str, value: _R, options: Collection[_R]) -> _R:
    """Checks that `value` is one of `options`."""
    if value not in tuple(options):
        raise ArgumentValueError(f"`{name}` must be one of {tuple(options)}, but it is {value!r}.")
    return value


def refuse_unused(reason: str, **values_and_defaults: tuple[object, object]) -> None:
    """Refuses options that are not at their defaults, where they could have no effect."""
    for name, (value, default) in values_and_defaults.items():
        if value != default:
            raise ArgumentValueError(f"`{name}` is {value!r}, but it has no effect {reason}.")


def variances(value: Sequence[float]) -> tuple[float, ...]:
    """Checks the four positive numbers that box deltas are divided by."""
    if np.shape(value) != (4,) or not all(0 < number("variances", v) < math.inf for v in value):
        raise ArgumentValueError(f"`variances` must be four positive numbers, but it is {value!r}.")
    return tuple(map(float, value))
