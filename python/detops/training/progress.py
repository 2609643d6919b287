"""Where lines of progress go by default."""

import sys


def to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
