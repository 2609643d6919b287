"""Numbered version folders, which a server watches and so must never see half written."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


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


@contextlib.contextmanager
def new_version(base: Path) -> Iterator[Version]:
    """Yields a folder to fill, which on success moves to the next number under `base`."""
    base.mkdir(parents=True, exist_ok=True)
    # Within `base`, so that one rename moves it. Servers ignore names that are not numbers.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=base) as staging:
        # A folder of its own has the usual permissions, where the temporary one is private.
        version = Version(Path(staging, "version"))
        version.folder.mkdir()
        yield version
        version.folder = _publish(version.folder, base)


def _publish(folder: Path, base: Path) -> Path:
    while True:
        numbers = [int(name) for name in os.listdir(base) if name.isascii() and name.isdigit()]
        target = base / str(max(numbers, default=0) + 1)
        try:
            return folder.rename(target)
        except OSError:
            if not target.exists():  # else another export took the number first
                raise
