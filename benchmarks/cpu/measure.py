"""Checks and times one row across the contenders."""

import math
import statistics
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from benchmarks.agreement import DisagreementError, check_agreement
from benchmarks.cpu.conditions import Pace
from benchmarks.cpu.lineup import NOTES, OURS, Entry
from benchmarks.cpu.process import ContenderProcess, WorkerDiedError
from benchmarks.report import Row
from benchmarks.tasks import Task

Processes = Mapping[str, ContenderProcess]


def measure(entry: Entry, processes: Processes, rounds: int) -> Row:
    """A row of times or, if the contenders disagree or one dies, of the reason for none."""
    task = entry.task
    row = Row(task.name, task.title, variation=entry.variation)
    row.note = NOTES.get(task.name, "")
    try:
        with inputs_file(task) as inputs:
            for name, process in processes.items():
                process.move_to(entry.conditions.machine)
                row.dtypes[name] = process.ask("prepare", task.op, inputs, entry.conditions.mode)
        row.errors = _check(task, processes)
        times = _time_in_turns(processes, entry.conditions.pace, rounds)
    except (DisagreementError, WorkerDiedError) as error:
        row.failure = str(error)
        return row
    for name, time in times.items():
        (row.ours if name in OURS else row.peers)[name] = time
    return row


@contextmanager
def inputs_file(task: Task) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, allow_pickle=False, **task.inputs())
        yield file.name


def _check(task: Task, processes: Processes) -> dict[str, float]:
    """Each contender's error against the first, which is ours unless that was left out."""
    first, *others = processes
    reference = task.reference(_results(processes[first]), task.inputs())
    return {
        name: check_agreement(
            f"{name} against {first}", _results(processes[name]), reference, task.tolerances
        )
        for name in others
    }


def _results(process: ContenderProcess) -> list[np.ndarray]:
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        process.ask("save_results", file.name)
        with np.load(file.name) as arrays:
            return list(arrays.values())


def _time_in_turns(processes: Processes, pace: Pace, rounds: int) -> dict[str, float]:
    """Each contender's median over its turns."""
    turns: dict[str, list[float]] = {name: [] for name in processes}
    playing = list(processes)
    for _ in range(rounds):
        for name in playing:
            time = processes[name].ask("take_turn", pace.least_calls, pace.least_seconds)
            turns[name].append(time)
        peers = {name: min(times) for name, times in turns.items() if name not in OURS}
        fastest = min(peers.values(), default=math.inf)
        limit = min(pace.outclassed * fastest, 1000 * pace.most_seconds)
        playing = [name for name in playing if peers.get(name, 0) <= limit]
    return {name: statistics.median(times) for name, times in turns.items()}
