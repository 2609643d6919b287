"""The layout in which PyTorch's and OpenVINO's grid sampling does deformable attention."""

from collections.abc import Sequence

import numpy as np

from benchmarks.workloads import Arrays


class HeadsFirst:
    """Makes each head an image, and puts the cells or the queries last.

    Attributes:
        inputs: `values` as `(images, channels, cells)`, `locations` as `(images, points, queries,
            2)`, `weights` as `(images, points, queries)` and any `grad` as `(images, channels,
            queries)`.
    """

    def __init__(self, data: Arrays) -> None:
        batch, queries, heads = data["weights"].shape[:3]
        self._batch = batch
        self._shapes = [(batch, queries, heads * data["values"].shape[-1])]
        self._shapes += [data[name].shape for name in ("values", "locations", "weights")]
        self.inputs: Arrays = {}
        for name in data.keys() & {"values", "locations", "weights", "grad"}:
            x = data[name]
            x = x.reshape(*x.shape[:2], heads, -1, *([2] if name == "locations" else []))
            x = np.ascontiguousarray(np.moveaxis(x, 1, 3))
            self.inputs[name] = x.reshape(-1, *x.shape[2:])

    def restore(self, results: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The output and any gradients, in detops's layout."""
        return [
            np.moveaxis(x.reshape(self._batch, -1, *x.shape[1:]), 3, 1).reshape(shape)
            for x, shape in zip(results, self._shapes, strict=False)
        ]
