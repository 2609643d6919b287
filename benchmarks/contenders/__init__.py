"""One module per library, with one function per op, named as in `benchmarks.tasks`.

Each function takes a task's inputs, puts them in the layout that the library is fastest with, and
returns a `Case`. A module needs no more than its own library and NumPy.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.workloads import NMS_KEEP, PYRAMID, SOFT_NMS_KEEP, Arrays

# A backward pass returns the gradients of those that the op takes, in this order.
DIFFERENTIABLE = ("features", "offsets", "kernel", *PYRAMID, "values", "locations", "weights")


@dataclass(frozen=True)
class Mode:
    """How TensorFlow code is called. The other libraries have one way each.

    Attributes:
        xla: Compile the graph.
        eager: Make no graph.
        bfloat16: Use it for the activations, if the op can.
        data_format: That of detops's inputs and results. A peer keeps its own best.
    """

    xla: bool = False
    eager: bool = False
    bfloat16: bool = False
    data_format: str = "channels_last"


GRAPH = Mode()


@dataclass(frozen=True)
class Case:
    """A task, ready to be timed.

    Attributes:
        run: The timed call.
        read: Turns what `run` returned into the task's results, in detops's layout.
        dtype: The type of the activations.
    """

    run: Callable[[], Any]
    read: Callable[[Any], Sequence[np.ndarray]]
    dtype: str = "float32"

    def results(self) -> Sequence[np.ndarray]:
        return self.read(self.run())


def to_channels_first(data: Arrays) -> Arrays:
    """The inputs with maps as `(batch, channels, y, x)` and a kernel as `(out, in, y, x)`."""
    axes = {name: (0, 3, 1, 2) for name, x in data.items() if x.ndim == 4}
    axes["kernel"] = (3, 2, 0, 1)
    return {
        name: np.ascontiguousarray(x.transpose(axes[name])) if name in axes else x
        for name, x in data.items()
    }


def to_channels_last(results: Sequence[np.ndarray], data: Arrays) -> list[np.ndarray]:
    """The inverse, for an op's output and the gradients that follow it."""
    axes = [(0, 2, 3, 1)] * len(results)
    if "kernel" in data and "grad" in data:
        axes[-1] = (2, 3, 1, 0)
    return [array.transpose(order) for array, order in zip(results, axes, strict=True)]


def padded_indices(kept: Iterable[np.ndarray], data: Arrays) -> list[np.ndarray]:
    """The boxes that suppression kept in each image, as detops returns them."""
    return [_padded(kept, data, NMS_KEEP, -1)]


def padded_with_scores(
    kept: Iterable[np.ndarray], scores: Iterable[np.ndarray], data: Arrays
) -> list[np.ndarray]:
    """Likewise for soft NMS, which gives their decayed scores too."""
    return [_padded(kept, data, SOFT_NMS_KEEP, -1), _padded(scores, data, SOFT_NMS_KEEP, 0)]


def matching_summary(matches: np.ndarray, data: Arrays) -> list[np.ndarray]:
    """Each problem's total cost, and how many rows took each column.

    Sums of L1 distances often tie, so two optimal matchings need not be the same.
    """
    taken = matches[..., None] == np.arange(data["costs"].shape[-1])
    return [data["costs"].sum(axis=(1, 2), dtype=np.float64, where=taken), taken.sum(axis=1)]


def image_of_each(row_splits: np.ndarray) -> np.ndarray:
    """The row that each value of a ragged array belongs to."""
    return np.repeat(np.arange(len(row_splits) - 1), np.diff(row_splits))


def _padded(rows: Iterable[np.ndarray], data: Arrays, length: int, padding: int) -> np.ndarray:
    full = [np.pad(row, (0, length - len(row)), constant_values=padding) for row in rows]
    return np.reshape(full, (*data["scores"].shape[:-1], length))
