"""What can be amiss in a dataset, and how it is told."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class Kind(StrEnum):
    """Gravest first. The first three keep a dataset from being trained on."""

    BROKEN_FILE = "broken file"
    MISSING_IMAGE = "missing picture"
    BROKEN_IMAGE = "broken picture"
    SKIPPED_FILE = "skipped file"
    DROPPED_BOX = "dropped box"
    MENDED_BOX = "mended box"
    WRONG_SIZE = "wrong size"
    ASSUMPTION = "assumption"


@dataclass(frozen=True)
class Problem:
    """One thing that was refused, dropped, mended or assumed in `file`."""

    kind: Kind
    file: Path
    cause: str

    def __str__(self) -> str:
        return printable(f"{self.file}: {self.cause}")


class FileError(ValueError):
    """A file that cannot be used."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem


def refuse(problems: Sequence[Problem]) -> None:
    """Raises the first of `problems`, if there are any, and counts the others."""
    if len(problems) > 1:
        raise ValueError(f"{problems[0]} (and {len(problems) - 1} more: see `detops inspect`)")
    if problems:
        raise FileError(problems[0])


def brief(value: object) -> str:
    """A short repr, however large `value` is."""
    shortener = reprlib.Repr()
    shortener.maxlevel, shortener.maxstring = 2, 60
    return shortener.repr(value)


def printable(text: str) -> str:
    """Escapes what a terminal would obey or choke on."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
