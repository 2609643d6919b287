"""Starts a contender's worker and lets it run only while it is being asked something."""

import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.cpu.conditions import Machine
from benchmarks.report import usable_cores


class WorkerDiedError(Exception):
    """A worker ended, having said why on standard error."""


class ContenderProcess:
    """A live worker. Between requests it is suspended, as idle thread pools spin."""

    def __init__(self, name: str, python: Path) -> None:
        self._name = name
        self._python = python
        self._machine = Machine()
        self._process: subprocess.Popen[str] | None = None

    def move_to(self, machine: Machine) -> None:
        """Ends the process if it was started otherwise, so that the next request starts another."""
        if machine != self._machine:
            self.close()
            self._machine = machine

    def ask(self, command: str, *arguments: object) -> Any:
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
            env=self._environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # In a group of its own, a suspended worker is hung up on if this process is killed.
            process_group=0,
            preexec_fn=_keep_to_one_core if self._machine.one_thread else None,
        )

    def _environment(self) -> dict[str, str]:
        return {
            **{key: value for key, value in os.environ.items() if not key.startswith("MALLOC_")},
            **self._machine.allocator,
            # Left alone, MXNet takes only half of the cores.
            "OMP_NUM_THREADS": str(1 if self._machine.one_thread else usable_cores()),
            "CUDA_VISIBLE_DEVICES": "",
            "TF_CPP_MIN_LOG_LEVEL": "3",
        }


def _keep_to_one_core() -> None:
    """The libraries size their pools by the cores that they may use, and none can escape this."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
