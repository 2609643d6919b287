"""Native detection and segmentation ops for TensorFlow and Keras 3."""

import argparse
import gc
import importlib
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from detops_cli.startup import load_tensorflow

COMMANDS = ("demo", "info", "inspect", "train", "evaluate", "detect", "refine", "export")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {' '.join(message.split())}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="detops", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"detops_cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run, check=getattr(module, "check", None))
    args = parser.parse_args(arguments)

    gc.set_threshold(100_000)  # TensorFlow and large datasets are many objects, and little garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    fail = commands.choices[args.command].error
    try:
        if args.check:
            args.check(args)
        load_tensorflow(for_training=args.command == "train")
        args.run(args)
    except ModuleNotFoundError as missing:
        fail(f'{missing}. The commands need the `train` extra: pip install ".[train]"')
    except (ValueError, OSError, ImportError) as mistake:
        fail(str(mistake))
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
