"""The process that holds one contender. It answers one JSON line for each that it reads."""

import importlib
import json
import os
import sys
import time
from types import ModuleType

import numpy as np

from benchmarks.contenders import Case
from benchmarks.cpu.lineup import CONTENDERS

# A turn lasts for at least this many calls and this many seconds.
LEAST_CALLS = 3
LEAST_SECONDS = 0.25


class Worker:
    """Its methods are the commands that `ContenderProcess.ask` can send."""

    def __init__(self, module: ModuleType, xla: bool) -> None:
        self._module = module
        self._options = {"xla": True} if xla else {}
        self._case: Case

    def versions(self) -> dict[str, str]:
        return dict(self._module.versions())

    def prepare(self, op: str, inputs_file: str, results_file: str) -> None:
        """Gets ready to time `op`, and runs it once."""
        with np.load(inputs_file) as inputs:
            self._case = getattr(self._module, op)(dict(inputs), **self._options)
        np.savez(results_file, *self._case.results())

    def take_turn(self) -> float:
        """The best time of several calls, in milliseconds."""
        times: list[float] = []
        while len(times) < LEAST_CALLS or sum(times) < LEAST_SECONDS:
            start = time.perf_counter()
            self._case.run()
            times.append(time.perf_counter() - start)
        return 1000 * min(times)


def serve(name: str) -> None:
    # Libraries print as they please, so the replies get standard output to themselves.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    contender = CONTENDERS[name]
    module = importlib.import_module(f"benchmarks.contenders.{contender.module}")
    worker = Worker(module, contender.xla)
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, command)(*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
