"""Between the caller's `data_format` and channels-last, which the kernels take."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from detops import arguments
from detops._library import raw_op, under_xla
from detops.arguments import cheap
from detops.ops.gradients import Forward, gradient_of

_LEAST_SWAPPED = 1 << 16
"""Elements. Below this, the reshapes around our op cost more than it saves."""


def channels_last(value: tf.Tensor, data_format: str, axis: int = 1) -> tf.Tensor:
    """Moves the channels to the last axis; channels-first has them at `axis`."""
    return value if data_format == "channels_last" else _swap(value, axis, axis + 1)


def in_format(value: tf.Tensor, data_format: str, axis: int = 1) -> tf.Tensor:
    """Undoes `channels_last`."""
    return value if data_format == "channels_last" else _swap(value, axis, value.shape.rank - 1)


def _swap(value: tf.Tensor, start: int, middle: int) -> tf.Tensor:
    """Exchanges the axes from `start` up to `middle` with those that follow them."""
    elements = value.shape.num_elements()
    small = elements is not None and elements < _LEAST_SWAPPED
    if small or under_xla():
        order = [*range(start), *range(middle, value.shape.rank), *range(start, middle)]
        return tf.transpose(value, order)
    sizes = arguments.sizes(value)
    batch, rows, cols = sizes[:start], sizes[start:middle], sizes[middle:]
    matrices = cheap.reshape(value, [math.prod(part) for part in (batch, rows, cols)])
    return cheap.reshape(raw_op("SwapAxes", values=matrices), batch + cols + rows)


@gradient_of("SwapAxes")
def _swap_gradient(forward: Forward, grad: tf.Tensor) -> dict[str, Any]:
    return {"values": lambda: forward.call("SwapAxes", values=grad)}
