"""Where a kernel's tensors and scratch live: in NumPy's memory or in PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Description = tuple[int, str, Sequence[int]]
"""A tensor as the binding takes it: address, type name and shape."""

_CACHE_LINE = 64


def _numpy_type(name: str) -> Any:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes

    return ml_dtypes.bfloat16


class NumpyMemory:
    """Host arrays. Scratch starts as junk, so that a kernel that relies on zeros fails."""

    def __init__(self) -> None:
        self._scratch: list[np.ndarray] = []

    def adopt(self, tensor: Any) -> np.ndarray:
        array = np.asarray(tensor)
        return np.require(array, array.dtype.newbyteorder("="), ["C", "ALIGNED"])

    def describe(self, array: np.ndarray) -> Description:
        return array.ctypes.data, array.dtype.name, array.shape

    def empty(self, dtype: str, shape: Sequence[int]) -> np.ndarray:
        """Aligned to a cache line, as TensorFlow's tensors are: streaming stores need that."""
        element = np.dtype(_numpy_type(dtype))
        size = math.prod(shape) * element.itemsize
        memory = np.empty(size + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, element, memory, -memory.ctypes.data % _CACHE_LINE)

    def scratch(self, size: int) -> int:
        self._scratch.append(np.full(size, 0xCD, np.uint8))
        return int(self._scratch[-1].ctypes.data)

    def stream(self) -> int:
        return 0

    def to_numpy(self, array: np.ndarray) -> np.ndarray:
        return array


class TorchMemory:
    """PyTorch tensors, on the current GPU for the backend "cuda" and on the host otherwise."""

    def __init__(self, backend: str) -> None:
        import torch

        self._torch = torch
        self._device = "cuda" if backend == "cuda" else "cpu"
        self._scratch: list[Any] = []

    def adopt(self, tensor: Any) -> Any:
        if not isinstance(tensor, self._torch.Tensor):
            array = NumpyMemory().adopt(tensor)
            # PyTorch cannot read NumPy's bfloat16, so every type travels as integers.
            bits = self._torch.from_numpy(array.view(f"i{array.itemsize}").copy())
            tensor = bits.view(getattr(self._torch, array.dtype.name))
        return tensor.to(self._device).contiguous()

    def describe(self, tensor: Any) -> Description:
        return tensor.data_ptr(), str(tensor.dtype).removeprefix("torch."), tensor.shape

    def empty(self, dtype: str, shape: Sequence[int]) -> Any:
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self._device)

    def scratch(self, size: int) -> int:
        self._scratch.append(self.empty("uint8", [size]))
        return int(self._scratch[-1].data_ptr())

    def stream(self) -> int:
        return int(self._torch.cuda.current_stream().cuda_stream) if self._device == "cuda" else 0

    def to_numpy(self, tensor: Any) -> np.ndarray:
        bits = tensor.cpu().view(getattr(self._torch, f"int{8 * tensor.element_size()}"))
        return np.asarray(bits.numpy()).view(_numpy_type(self.describe(tensor)[1]))
