"""Lets Python exit while `tf.data` is still reading ahead.

Its threads call back into Python to load images. A thread that does so while the interpreter shuts
down is never heard of again, and TensorFlow then waits for it forever, deaf to Ctrl-C. So the exit
waits until the pipeline's buffers are full, and no more calls come.
"""

import atexit
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Longer than TensorFlow takes to resize the largest image, after which it asks for the next.
_QUIET_SECONDS = 2.0


class _Loads:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running, self._last_end = 0, -_QUIET_SECONDS

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._changed:
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running, self._last_end = self._running - 1, time.monotonic()
                self._changed.notify()

    def wait_for_the_last(self) -> None:
        with self._changed:
            while (left := self._last_end + _QUIET_SECONDS - time.monotonic()) > 0 or self._running:
                self._changed.wait(None if self._running else left)


LOADS = _Loads()
atexit.register(LOADS.wait_for_the_last)
