"""Which ops of a detector are its network, and so are quantised. Coordinates need more bits."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

FLOAT_CONVOLUTIONS = 3
"""The first ones stay float. On BCCD, MobileNetV3 loses 0.04 mAP in them, and little elsewhere."""


class Op(NamedTuple):
    """An op of either format, with the names or numbers of its tensors."""

    name: str
    type: str
    inputs: Iterable[Hashable]
    outputs: Iterable[Hashable]


def network_of(
    ops: Iterable[Op], convolutions: Collection[str], between: Collection[str]
) -> list[str]:
    """Names the `convolutions`, and the ops of the types `between` that follow only from them.

    `ops` must be in the order in which they run.
    """
    names, seen = [], 0
    quantised: set[Hashable] = set()
    floats: set[Hashable] = set()
    for op in ops:
        if op.type in convolutions:
            seen += 1
            belongs = seen > FLOAT_CONVOLUTIONS
        else:
            follows = not quantised.isdisjoint(op.inputs) and floats.isdisjoint(op.inputs)
            belongs = follows and op.type in between
        (quantised if belongs else floats).update(op.outputs)
        if belongs:
            names.append(op.name)
    if not names:
        raise ValueError(f"`int8` needs over {FLOAT_CONVOLUTIONS} convolutions, but has {seen}.")
    return names
