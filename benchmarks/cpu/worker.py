"""The process that holds one contender. It answers one JSON line for each that it reads."""

import importlib
import json
import math
import os
import sys
import time
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.contenders import Case, Mode
from benchmarks.cpu.lineup import CONTENDERS
from benchmarks.resident import added_mebibytes


class Worker:
    """Its methods are the commands that `ContenderProcess.ask` can send."""

    def __init__(self, module: ModuleType, mode: Mode | None) -> None:
        self._module = module
        self._mode = mode
        self._case: Case

    def versions(self) -> dict[str, str]:
        return dict(self._module.versions())

    def prepare(self, op: str, inputs_file: str, mode: dict[str, Any]) -> str:
        """Gets ready to run `op`, with these changes to its mode. Returns the type it will use."""
        options = [replace(self._mode, **mode)] if self._mode else []
        with np.load(inputs_file) as inputs:
            self._case = getattr(self._module, op)(dict(inputs), *options)
        return self._case.dtype

    def save_results(self, results_file: str) -> None:
        np.savez(results_file, *self._case.results())

    def added_memory(self) -> float:
        return added_mebibytes(self._case.run)

    def take_turn(self, least_calls: int, least_seconds: float) -> float:
        """The best time of several calls, in milliseconds."""
        best, calls, end = math.inf, 0, time.perf_counter() + least_seconds
        while calls < least_calls or time.perf_counter() < end:
            start = time.perf_counter()
            self._case.run()
            best, calls = min(best, time.perf_counter() - start), calls + 1
        return 1000 * best


def serve(name: str) -> None:
    # Libraries print as they please, so the replies get standard output to themselves.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    contender = CONTENDERS[name]
    module = importlib.import_module(f"benchmarks.contenders.{contender.module}")
    worker = Worker(module, contender.mode)
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, command)(*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
