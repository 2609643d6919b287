"""Which ops of a detector are its network, and so are quantised. Coordinates need more bits."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

FLOAT_CONVOLUTIONS = 3
"""The first ones stay float. On BCCD, MobileNetV3 loses 0.04 mAP in them alone."""


class Op(NamedTuple):
    """An op of either format, with the names or numbers of its tensors."""

    name: str
    type: str
    inputs: Iterable[Hashable]
    outputs: Iterable[Hashable]


def network_of(
    ops: Sequence[Op], convolutions: Collection[str], between: Collection[str]
) -> list[str]:
    """Names the inner `convolutions`, and the ops of the types `between` that follow from them.

    `ops` must be in the order in which they run. The convolutions that predict stay float, so that
    no score or delta is clipped.
    """
    convolved: set[Hashable] = set()
    for op in reversed(ops):
        if op.type in convolutions or not convolved.isdisjoint(op.outputs):
            convolved.update(op.inputs)

    names, seen = [], 0
    quantised: set[Hashable] = set()
    floats: set[Hashable] = set()
    for op in ops:
        if op.type in convolutions:
            seen += 1
            belongs = seen > FLOAT_CONVOLUTIONS and not convolved.isdisjoint(op.outputs)
        else:
            follows = not quantised.isdisjoint(op.inputs) and floats.isdisjoint(op.inputs)
            belongs = follows and op.type in between
        (quantised if belongs else floats).update(op.outputs)
        if belongs:
            names.append(op.name)
    if not names:
        raise ValueError(f"`int8` has no effect on a network of only {seen} convolutions.")
    return names
