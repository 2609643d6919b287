"""Times detops beside the libraries that have the same ops, on the CPU.

Each peer is installed from PyPI into an environment of its own (about 6.5 GB in all; MXNet needs
Python 3.11 or older). Every contender gets float32 inputs in its own best layout, all the cores,
and one process that lives for the whole run. A row is timed only once all its contenders agree on
the outputs and gradients. They then take turns, the others suspended; a time is the median over
the rounds of the best call of a turn. "+ grad" is forward and backward in one call. The ratio is
the fastest peer's time divided by ours in a plain graph.
"""

import platform
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.arguments import add_selection, argument_parser
from benchmarks.cpu.environments import python_for
from benchmarks.cpu.lineup import CONTENDERS, OURS, ROWS
from benchmarks.cpu.measure import measure
from benchmarks.cpu.process import MALLOC_SETTINGS, ContenderProcess, WorkerDiedError
from benchmarks.cpu.table import cpu_table
from benchmarks.report import describe_cpu, progress, publish
from benchmarks.tasks import TASKS


def main() -> int:
    parser = argument_parser("benchmarks.cpu", __doc__, ROWS)
    add_selection(parser, "--contenders", "NAME", CONTENDERS)
    parser.add_argument(
        "--cache",
        type=Path,
        default="~/.cache/detops/peers",
        metavar="DIR",
        help="where the peers' environments are kept (default: %(default)s)",
    )
    args = parser.parse_args()

    entrants = {
        task: names
        for task in args.only
        if (names := [name for name in [*OURS, *ROWS[task][1]] if name in args.contenders])
    }
    if not entrants:
        parser.error("none of these contenders runs any of these rows")

    with ExitStack() as stack:
        processes, versions = {}, {"python": platform.python_version()}
        for name in dict.fromkeys(name for names in entrants.values() for name in names):
            try:
                python = python_for(CONTENDERS[name], args.cache.expanduser())
                processes[name] = stack.enter_context(closing(ContenderProcess(name, python)))
                versions |= processes[name].ask("versions")
            except (subprocess.CalledProcessError, WorkerDiedError):
                parser.exit(1, f"Could not start {name}; --contenders can leave it out.\n")
        rows = []
        for task, names in entrants.items():
            progress(f"{TASKS[task].title}: {', '.join(names)}")
            playing = {name: processes[name] for name in names}
            rows.append(measure(TASKS[task], ROWS[task][0], playing, args.rounds))

    setup = {
        "hardware": describe_cpu(),
        "versions": versions,
        "allocator": MALLOC_SETTINGS,
        "rounds": args.rounds,
    }
    return publish(cpu_table(rows), rows, setup, args.json)


if __name__ == "__main__":
    sys.exit(main())
