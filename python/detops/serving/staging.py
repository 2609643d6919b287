"""The hidden folder in which an export writes. The next export clears that of a killed one."""

from __future__ import annotations

import contextlib
import fcntl
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_PREFIX, _LOCK, _CONTENTS = ".export-", "detops.lock", "version"
_NAME = re.compile(rf"{re.escape(_PREFIX)}[a-z0-9_]{{8}}")  # as tempfile makes them
_SAVED_MODEL_PARTS = ("saved_model.pb", "fingerprint.pb", "variables", "assets")

# A folder without a lock may be that of a running export of release 0.1, which takes minutes.
_ABANDONED_SECONDS = 3600


@contextlib.contextmanager
def staging_folder(base: Path) -> Iterator[Path]:
    """Yields an empty folder within `base`. On an error, nothing that this made is left."""
    missing = [folder for folder in (base, *base.parents) if not folder.exists()]
    try:
        base.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(base)
        # The lock's file closes first: NFS cannot remove a folder that holds an open one.
        with (
            tempfile.TemporaryDirectory(
                prefix=_PREFIX, dir=base, ignore_cleanup_errors=True
            ) as own,
            open(Path(own, _LOCK), "w") as lock,
        ):
            with contextlib.suppress(OSError):  # Where none can lock, none can clear either.
                fcntl.flock(lock, fcntl.LOCK_EX)
            # A folder of its own has the usual permissions, where the temporary one is private.
            Path(own, _CONTENTS).mkdir()
            yield Path(own, _CONTENTS)
    except BaseException:
        for folder in missing:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def _clear_abandoned(base: Path) -> None:
    for folder in base.glob(f"{_PREFIX}*"):
        # It is locked, or another user's, or another export has just cleared it.
        with contextlib.suppress(OSError):
            if _NAME.fullmatch(folder.name) and not folder.is_symlink() and _is_abandoned(folder):
                # The lock's file goes last, so that a clearing that is killed is taken up again.
                shutil.rmtree(folder / _CONTENTS, ignore_errors=True)
                shutil.rmtree(folder)


def _is_abandoned(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir()}
    is_old = time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS
    if names == {_CONTENTS}:
        parts = (folder / _CONTENTS).iterdir()
        return is_old and all(part.name.startswith(_SAVED_MODEL_PARTS) for part in parts)
    # An export takes its lock before it makes the contents, and the system frees it when it dies.
    if names == {_LOCK, _CONTENTS} or (names == {_LOCK} and is_old):
        with open(folder / _LOCK, "r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
