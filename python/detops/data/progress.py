"""Progress on standard error, for loops over the files of a large dataset."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")


def with_progress(items: Iterable[_Item], doing: str, total: int | None = None) -> Iterable[_Item]:
    """Shows nothing for a loop that ends within two seconds."""
    seconds_between = 0.2 if sys.stderr.isatty() else 5
    return tqdm(items, doing, total, leave=False, mininterval=seconds_between, delay=2, unit="")
