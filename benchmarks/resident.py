"""This process's resident memory, as Linux and glibc report it."""

import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path


def peak_mebibytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def reset_peak() -> float:
    """Starts the peak again from the memory in use, which it returns in MiB."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or a call could reuse freed memory unseen.
    Path("/proc/self/clear_refs").write_text("5")
    return peak_mebibytes()


def added_mebibytes(call: Callable[[], object]) -> float:
    """The peak during a second call, less the memory in use before the first.

    That counts the result and any buffer kept between calls, but not a compiler's passing needs.
    """
    before = reset_peak()
    call()
    reset_peak()
    call()
    return peak_mebibytes() - before
