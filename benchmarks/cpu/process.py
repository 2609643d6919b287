"""Starts a contender's worker and lets it run only while it is being asked something."""

import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.report import usable_cores

# By default it is luck whether glibc hands a freed 30 MB output back to the kernel, and faulting
# it in again can cost ten times the op. These settings keep it, for every contender.
MALLOC_SETTINGS = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "2000000000",
}
_ENVIRONMENT = {
    **MALLOC_SETTINGS,
    "OMP_NUM_THREADS": str(usable_cores()),  # Left alone, MXNet takes only half of the cores.
    "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


class WorkerDiedError(Exception):
    """A worker ended, having said why on standard error."""


class ContenderProcess:
    """A live worker. Between requests it is suspended, as idle thread pools spin."""

    def __init__(self, name: str, python: Path) -> None:
        self._name = name
        self._python = python
        self._process: subprocess.Popen[str] | None = None

    def ask(self, command: str, *arguments: str) -> Any:
        """Calls a method of `Worker`, in a new process if there is none alive."""
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = self._start()
        process = self._process
        assert process.stdin and process.stdout
        process.send_signal(signal.SIGCONT)
        print(json.dumps([command, *arguments]), file=process.stdin, flush=True)
        if not (reply := process.stdout.readline()):
            raise WorkerDiedError(f"{self._name} exited with status {process.wait()}")
        process.send_signal(signal.SIGSTOP)
        return json.loads(reply)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def _start(self) -> "subprocess.Popen[str]":
        return subprocess.Popen(
            [self._python, "-m", "benchmarks.cpu.worker", self._name],
            cwd=Path(__file__).parents[2],
            env=os.environ | _ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # In a group of its own, a suspended worker is hung up on if this process is killed.
            process_group=0,
        )
