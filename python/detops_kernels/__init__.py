"""The raw kernels of detops on NumPy arrays or PyTorch tensors, without TensorFlow.

For tests and benchmarks. The ops, their tensors and their attributes are those of `cc/ops/*/op.h`.

>>> import numpy as np
>>> features = np.arange(16, dtype="float32").reshape(1, 4, 4, 1)
>>> rois = np.array([[[0, 0, 3, 3]]], "float32")
>>> run("RoiMaxPool", features=features, rois=rois, rows=2, cols=2).ravel().tolist()
[5.0, 7.0, 13.0, 15.0]
"""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path
from typing import Any

from detops_kernels import _binding
from detops_kernels._memory import NumpyMemory, TorchMemory

__all__ = ["LIBRARY_DIR", "OPS", "backends", "cuda_problem", "cuda_version", "default_isa", "run"]

LIBRARY_DIR = Path(_binding.__file__).parent
"""The folder that holds the shared libraries."""

OPS: dict[str, _binding.Op] = {op.name: op for op in _binding.ops()}
"""Each op by name, with its `inputs` and `outputs` (names) and its `attrs` (defaults)."""


def default_isa() -> str:
    """The fastest instruction set of this CPU, or the one that `DETOPS_ISA` names."""
    return _binding.default_isa()


def cuda_version() -> str | None:
    """The CUDA version that the kernels were built with, if any."""
    return _binding.cuda_version()


def cuda_problem() -> str | None:
    """Why this machine's GPUs cannot run the CUDA kernels that were built, if they cannot."""
    return _binding.cuda_problem() or None


def backends() -> list[str]:
    """This CPU's instruction sets, "emulated" if it was built, and "cuda" if PyTorch sees a GPU."""
    found = _binding.cpu_backends()
    if _binding.has_emulated_backend():
        found.append("emulated")
    if cuda_version() and importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            found.append("cuda")
    return found


def run(
    op: str,
    *,
    backend: str | None = None,
    threads: int | None = None,
    deterministic: bool = False,
    seed: int = 0,
    **arguments: Any,
) -> Any:
    """Runs one raw op.

    Args:
        op: A key of `OPS`.
        backend: One of `backends()`. By default "cuda" for CUDA tensors, else `default_isa()`.
            "emulated" runs the CUDA kernels' code on the host. "cuda" uses PyTorch's current
            stream and its allocator, and copies NumPy arrays there and back.
        threads: CPU threads; by default one a core.
        deterministic: Whether the GPU backends give the same bits on every run.
        seed: Chooses the order of the emulated threads.
        **arguments: Every input, in exactly the op's type, and any attributes.

    Returns:
        The output, or a tuple of them if there are several; PyTorch tensors if the inputs are.

    Raises:
        TypeError: An argument is missing or unknown.
        ValueError: The op refuses a shape, a type, an attribute or a value.
    """
    if op not in OPS:
        raise ValueError(f"`op` must be one of {sorted(OPS)}, but it is {op!r}.")
    definition = OPS[op]
    missing = set(definition.inputs) - set(arguments)
    unknown = set(arguments) - {*definition.inputs, *definition.attrs}
    if missing or unknown:
        raise TypeError(f"{op}: missing arguments {sorted(missing)}, unknown {sorted(unknown)}.")

    inputs = [arguments[name] for name in definition.inputs]
    from_torch = hasattr(inputs[0], "data_ptr")
    backend = backend or ("cuda" if from_torch and inputs[0].is_cuda else default_isa())
    memory = TorchMemory(backend) if from_torch or backend == "cuda" else NumpyMemory()
    inputs = [memory.adopt(tensor) for tensor in inputs]
    described = [memory.describe(tensor) for tensor in inputs]

    attrs = [arguments.get(name, default) for name, default in definition.attrs.items()]
    outputs = [memory.empty(*spec) for spec in definition.infer(attrs, described)]
    definition.run(
        attrs,
        described,
        [memory.describe(tensor) for tensor in outputs],
        backend=backend,
        threads=threads or os.cpu_count() or 1,
        stream=memory.stream(),
        allocate=memory.scratch,
        deterministic=deterministic,
        seed=seed,
    )
    if not from_torch:
        outputs = [memory.to_numpy(tensor) for tensor in outputs]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
