"""The command-line options that both benchmarks take."""

import argparse
from collections.abc import Collection
from pathlib import Path


def argument_parser(prog: str, doc: str | None, rows: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"python -m {prog}",
        description=doc,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_selection(parser, "--only", "ROW", rows)
    parser.add_argument("--rounds", type=_positive, default=5, help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser


def add_selection(
    parser: argparse.ArgumentParser, flag: str, metavar: str, choices: Collection[str]
) -> None:
    names = list(choices)
    help_text = f"run only these, out of: {', '.join(names)}"
    parser.add_argument(
        flag, nargs="+", choices=names, default=names, metavar=metavar, help=help_text
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)
