from collections.abc import Callable
from typing import Any

from detops_kernels._memory import Description

class Op:
    name: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, int | float | bool | str]
    def infer(self, attrs: list[Any], inputs: list[Description]) -> list[tuple[str, list[int]]]: ...
    def run(
        self,
        attrs: list[Any],
        inputs: list[Description],
        outputs: list[Description],
        backend: str,
        threads: int,
        stream: int,
        allocate: Callable[[int], int],
        deterministic: bool,
        seed: int,
    ) -> None: ...

def ops() -> list[Op]: ...
def cuda_problem() -> str: ...
def has_emulated_backend() -> bool: ...
def take_used_fast_paths() -> list[str]: ...
def cuda_version() -> str | None: ...
def cpu_backends() -> list[str]: ...
def default_isa() -> str: ...
