"""Checks and times one task across the contenders."""

import statistics
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from benchmarks.agreement import DisagreementError, check_agreement
from benchmarks.cpu.lineup import NOTES, OURS
from benchmarks.cpu.process import ContenderProcess, WorkerDiedError
from benchmarks.report import Row
from benchmarks.tasks import Task

Processes = Mapping[str, ContenderProcess]


def measure(task: Task, target: float, processes: Processes, rounds: int) -> Row:
    """A row of times or, if the contenders disagree or one dies, of the reason for none."""
    row = Row(task.name, task.title, target, note=NOTES.get(task.name, ""))
    try:
        row.errors = _prepare_and_check(task, processes)
        turns = [{k: p.ask("take_turn") for k, p in processes.items()} for _ in range(rounds)]
    except (DisagreementError, WorkerDiedError) as error:
        row.failure = str(error)
        return row
    for name in processes:
        side = row.ours if name in OURS else row.peers
        side[name] = statistics.median(times[name] for times in turns)
    return row


def _prepare_and_check(task: Task, processes: Processes) -> dict[str, float]:
    """Each contender's error against the first, which is ours unless that was left out."""
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        inputs_file, results_file = Path(folder, "inputs.npz"), Path(folder, "results.npz")
        np.savez(inputs_file, allow_pickle=False, **task.inputs())
        for name, process in processes.items():
            process.ask("prepare", task.op, str(inputs_file), str(results_file))
            with np.load(results_file) as arrays:
                results[name] = list(arrays.values())
    first, *others = results
    return {
        name: check_agreement(
            f"{name} against {first}", results[name], results[first], task.tolerances
        )
        for name in others
    }
