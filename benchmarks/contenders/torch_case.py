"""Times PyTorch code, on any device."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.contenders import DIFFERENTIABLE, Case, to_channels_first, to_channels_last
from benchmarks.workloads import Arrays


def tensor_case(function: Callable[..., Any], data: Arrays, device: str) -> Case:
    """Calls `function` with the inputs that its parameters name, and backward if given `grad`."""
    tensors = to_tensors(data, device)
    inputs = {name: tensors[name] for name in inspect.signature(function).parameters}

    def forward() -> tuple[torch.Tensor, ...]:
        results = function(**inputs)
        return results if isinstance(results, tuple) else (results,)

    def forward_and_backward() -> tuple[torch.Tensor, ...]:
        # New leaves each time: autograd ties a leaf to a stream, which would spoil graph capture.
        leaves = {k: inputs[k].detach().requires_grad_() for k in DIFFERENTIABLE if k in inputs}
        output = function(**inputs | leaves)
        gradients = torch.autograd.grad(output, list(leaves.values()), tensors["grad"])
        return output.detach(), *gradients

    return Case(forward_and_backward if "grad" in data else forward, to_arrays)


def channels_first_case(function: Callable[..., Any], data: Arrays, device: str) -> Case:
    run = tensor_case(function, to_channels_first(data), device).run
    return Case(run, lambda results: to_channels_last(to_arrays(results), data))


def to_tensors(data: Arrays, device: str) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array, device=device).contiguous() for name, array in data.items()}


def to_arrays(tensors: tuple[torch.Tensor, ...]) -> list[np.ndarray]:
    return [tensor.cpu().numpy() for tensor in tensors]
