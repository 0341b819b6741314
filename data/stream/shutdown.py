"""Lets the interpreter exit while a prefetching `tf.data` iterator is still alive.

A prefetch thread that enters Python during finalization is killed, and the iterator's destructor
then waits for it for ever. Once its buffer is full the thread stays out of Python, so the exit
waits for that.
"""

import atexit
import contextlib
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 0.3
# Bounds the wait where some other thread goes on consuming batches.
_PATIENCE_SECONDS = 60.0


class _Activity:
    def __init__(self) -> None:
        self._busy_threads: set[int] = set()
        self._last_seen = -float("inf")

    @contextlib.contextmanager
    def producing(self) -> Iterator[None]:
        self._busy_threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._last_seen = time.monotonic()
            self._busy_threads.discard(threading.get_ident())

    def wait_until_quiet(self) -> None:
        if self._last_seen < 0 and not self._busy_threads:
            return
        # A batch taken a moment ago may have woken a thread that has not arrived yet.
        start = self._last_seen = time.monotonic()
        while time.monotonic() - start < _PATIENCE_SECONDS and (
            self._busy_threads or time.monotonic() - self._last_seen < _QUIET_SECONDS
        ):
            time.sleep(0.02)


_activity = _Activity()
atexit.register(_activity.wait_until_quiet)

# Wrap in this any Python that a `tf.data` pipeline calls.
producing = _activity.producing
