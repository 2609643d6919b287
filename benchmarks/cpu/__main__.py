"""Times detops beside the libraries that have the same ops, on the CPU.

Each peer is installed from PyPI into an environment of its own (about 6.5 GB in all; MXNet needs
Python 3.11 or older). Every contender gets float32 inputs in its own best layout, all the cores,
and one process that lives for the whole run. A row is timed only once all its contenders agree on
the outputs and gradients. They then take turns, the others suspended; a time is the median over
the rounds of the best call of a turn. "+ grad" is forward and backward in one call. The ratio is
the fastest peer's time divided by ours in a plain graph.

The extra suite varies those rows in the ways that users do. Its turns are shorter, and a peer that
is twice as slow as another, or needs 8 seconds a call, takes only one. The memory suite gives what
one call of each main row adds to the peak resident memory, with its outputs and any buffers that
the library keeps.
"""

import argparse
import platform
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from benchmarks.arguments import add_selection, argument_parser
from benchmarks.cpu.conditions import KEEP_FREED_MEMORY
from benchmarks.cpu.environments import python_for
from benchmarks.cpu.extra import VARIATIONS
from benchmarks.cpu.lineup import CONTENDERS, MAIN, Entry
from benchmarks.cpu.measure import measure
from benchmarks.cpu.memory import RETURN_FREED_MEMORY, measure_memory
from benchmarks.cpu.process import ContenderProcess, WorkerDiedError
from benchmarks.cpu.table import extra_table, main_table, memory_table
from benchmarks.report import describe_cpu, progress, publish

TABLES = {"main": main_table, "extra": extra_table, "memory": memory_table}


def main() -> int:
    parser = argument_parser("benchmarks.cpu", __doc__, MAIN)
    parser.add_argument("--suite", choices=TABLES, default="main", help="default: %(default)s")
    add_selection(parser, "--variations", "NAME", VARIATIONS)
    add_selection(parser, "--contenders", "NAME", CONTENDERS)
    parser.add_argument(
        "--cache",
        type=Path,
        default="~/.cache/detops/peers",
        metavar="DIR",
        help="where the peers' environments are kept (default: %(default)s)",
    )
    args = parser.parse_args()
    if args.suite != "extra" and args.variations != list(VARIATIONS):
        parser.error(f"--variations needs --suite extra, but the suite is {args.suite}")
    if not (entries := _selected_entries(args)):
        parser.error("none of these contenders runs any of these rows")

    with ExitStack() as stack:
        processes, versions = {}, {"python": platform.python_version()}
        for name in dict.fromkeys(name for entry in entries for name in entry.contenders):
            try:
                python = python_for(CONTENDERS[name], args.cache.expanduser())
                processes[name] = stack.enter_context(closing(ContenderProcess(name, python)))
                versions |= processes[name].ask("versions")
            except (subprocess.CalledProcessError, WorkerDiedError):
                parser.exit(1, f"Could not start {name}; --contenders can leave it out.\n")
        rows = []
        for entry in entries:
            playing = {name: processes[name] for name in entry.contenders}
            if args.suite == "memory":
                row = measure_memory(entry, playing)
            else:
                row = measure(entry, playing, args.rounds)
            progress(f"{row.full_title}: {row.failure or row.summary()}")
            rows.append(row)

    setup: dict[str, object] = {"hardware": describe_cpu(), "versions": versions}
    if args.suite == "memory":
        setup["allocator"] = RETURN_FREED_MEMORY
    else:
        setup |= {"allocator": KEEP_FREED_MEMORY, "rounds": args.rounds}
    varied = {row.variation for row in rows}
    setup |= {v.title: v.note for v in VARIATIONS.values() if v.title in varied and v.note}
    return publish(TABLES[args.suite](rows), rows, setup, args.json)


def _selected_entries(args: argparse.Namespace) -> list[Entry]:
    if args.suite == "extra":
        entries = [entry for name in args.variations for entry in VARIATIONS[name].entries()]
    else:
        entries = list(MAIN.values())
    chosen = set(args.contenders) - ({"detops-xla"} if args.suite == "memory" else set())
    return [
        replace(entry, contenders=names)
        for entry in entries
        if entry.task.name in args.only
        and (names := [name for name in entry.contenders if name in chosen])
    ]


if __name__ == "__main__":
    sys.exit(main())
