"""Ctrl-C without a traceback, at whatever moment it comes."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator


def _handle_with(handler: Callable) -> Callable | int | None:
    """Returns the handler before. A process that was told to ignore Ctrl-C goes on ignoring it."""
    before = signal.getsignal(signal.SIGINT)
    if before is not signal.SIG_IGN:
        with contextlib.suppress(ValueError):  # Only the main thread has signals.
            signal.signal(signal.SIGINT, handler)
    return before


@contextlib.contextmanager
def _handled_by(handler: Callable) -> Iterator[None]:
    before = _handle_with(handler)
    try:
        yield
    finally:
        with contextlib.suppress(TypeError, ValueError):
            signal.signal(signal.SIGINT, before)


def _end(*_: object) -> None:
    os._exit(128 + signal.SIGINT)


def end_quietly() -> None:
    """From now on, Ctrl-C ends the process. For a time when nothing is being written."""
    _handle_with(_end)


def ending_at_once() -> contextlib.AbstractContextManager[None]:
    """For large imports, which swallow a KeyboardInterrupt or turn it into another error."""
    return _handled_by(_end)


@contextlib.contextmanager
def as_keyboard_interrupt() -> Iterator[None]:
    """After Ctrl-C, any error is a KeyboardInterrupt, whatever a library has made of that."""
    received = []

    def interrupt(*_: object) -> None:
        received.append(True)
        raise KeyboardInterrupt

    try:
        with _handled_by(interrupt):
            yield
    except Exception as error:
        if received:
            raise KeyboardInterrupt from error
        raise
