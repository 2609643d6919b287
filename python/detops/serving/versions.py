"""Numbered version folders, which a server watches and so must never see half written."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from detops.serving.staging import staging_folder


@dataclasses.dataclass
class Version:
    folder: Path


def check_base(path: str | os.PathLike[str]) -> None:
    """Refuses what cannot be a folder of versions."""
    if "://" in os.fspath(path):
        raise ValueError(f"`path` must be a local folder, but it is {path}. Export, then copy.")
    if Path(path).exists() and not Path(path).is_dir():
        raise NotADirectoryError(f"`path` must be a folder, but {path} is a file.")
    if (Path(path) / "saved_model.pb").exists():
        raise ValueError(f"`path` must be a folder of versions, but {path} is itself a SavedModel.")


def versions_in(base: Path) -> list[Path]:
    """The newest first."""
    names = [name for name in os.listdir(base) if name.isascii() and name.isdigit()]
    return [base / name for name in sorted(names, key=int, reverse=True)]


@contextlib.contextmanager
def new_version(base: Path) -> Iterator[Version]:
    """Yields a folder to fill, which on success moves to the next number under `base`."""
    # Within `base`, so that one rename moves it. Servers ignore names that are not numbers.
    with staging_folder(base) as folder:
        version = Version(folder)
        yield version
        version.folder = _publish(folder, base)


def _publish(folder: Path, base: Path) -> Path:
    while True:
        newest = max((int(version.name) for version in versions_in(base)), default=0)
        target = base / str(newest + 1)
        try:
            return folder.rename(target)
        except OSError:
            if not target.exists():  # else another export took the number first
                raise
