"""Recognising an image's file by its contents, under any name."""

import hashlib
import os
from pathlib import Path

from detops.data.dataset import Dataset
from detops.data.progress import with_progress

LENGTH = 16  # hexadecimal digits

_PART = 16 << 10
_COMPRESSED = (b"\xff\xd8", b"\x89PNG")


def fingerprints(dataset: Dataset) -> list[str]:
    return [_fingerprint(x.path) for x in with_progress(dataset.samples, "identifying images")]


def split_fingerprints(joined: str) -> set[str]:
    return {joined[start : start + LENGTH] for start in range(0, len(joined), LENGTH)}


def _fingerprint(path: Path) -> str:
    """Any change to a JPEG or a PNG shifts all that follows, so parts of a large one will do."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size > 4 * _PART and os.pread(file.fileno(), 4, 0).startswith(_COMPRESSED):
            parts = [os.pread(file.fileno(), _PART, at) for at in (0, size // 2, size - _PART)]
        else:
            parts = [file.readall()]
    return hashlib.sha256(b"%d %b" % (size, b"".join(parts))).hexdigest()[:LENGTH]
