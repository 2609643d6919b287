"""One clear error for a disk that cannot take an export."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator

import tensorflow as tf

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def full_disk_as_os_error(path: str | os.PathLike[str]) -> Iterator[None]:
    """TensorFlow has types of its own for it, and the system's words within a long message."""
    try:
        yield
    except (OSError, tf.errors.OpError) as error:
        for code in _NO_ROOM:
            if os.strerror(code) in str(error):
                refusal = OSError(
                    f"There is no room for the export in {path}: {os.strerror(code)}. "
                    "Nothing was added."
                )
                refusal.errno = code
                raise refusal from error
        raise
