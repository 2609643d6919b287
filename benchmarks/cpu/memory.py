"""Measures the memory of one row's call across the contenders."""

from benchmarks.cpu.conditions import Machine
from benchmarks.cpu.extra import VARIATIONS
from benchmarks.cpu.lineup import Entry
from benchmarks.cpu.measure import Processes, inputs_file
from benchmarks.cpu.process import WorkerDiedError
from benchmarks.report import Row

# Freed blocks go straight back to the system, so the peak is of memory in use.
RETURN_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "65536"}


def measure_memory(entry: Entry, processes: Processes) -> Row:
    """Each figure is from a new process, since libraries keep buffers from earlier calls.

    A tiny call of the same op goes first, to load code and start threads.
    """
    task = entry.task
    row = Row(task.name, task.title)
    with inputs_file(VARIATIONS["tiny"].applied_to(task)) as tiny, inputs_file(task) as inputs:
        try:
            for name, process in processes.items():
                process.move_to(Machine(RETURN_FREED_MEMORY))
                process.ask("prepare", task.op, tiny, {})
                process.ask("take_turn", 1, 0)
                process.ask("prepare", task.op, inputs, {})
                row.memory[name] = process.ask("added_memory")
                process.close()
        except WorkerDiedError as error:
            row.failure = str(error)
    return row
