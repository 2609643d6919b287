"""Numbered version folders, which a server watches and so must never see half written."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from detops._files import local_folder, versions_in
from detops.serving.staging import staging_folder


@dataclasses.dataclass
class Version:
    folder: Path


def check_base(path: str | os.PathLike[str]) -> None:
    """Refuses what cannot be a folder of versions."""
    if "[" in str(local_folder(path).absolute()):  # TensorFlow takes it for a pattern.
        raise ValueError(f'TensorFlow cannot load a model from a `path` with "[": {path}.')
    if (Path(path) / "saved_model.pb").exists():
        raise ValueError(f"`path` must be a folder of versions, but {path} is itself a SavedModel.")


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
