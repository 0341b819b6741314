"""One trainer at a time in a run folder."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

import filelock

from experiments.cli.errors import UserError
from experiments.storage import files

LOCK_NAME = ".trainer.lock"

_LEASE_SECONDS = 60


@contextlib.contextmanager
def sole_trainer(folder: str) -> Iterator[None]:
    path = files.join(folder, LOCK_NAME)
    with _locked(path) if files.is_local(folder) else _leased(path):
        yield


def _taken(path: str, cure: str) -> UserError:
    return UserError(f"Another trainer is using {os.path.dirname(path)}. {cure}")


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    """The operating system lets go of this lock however the process ends."""
    lock = filelock.FileLock(path, timeout=0)
    with files.blame_disk(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise _taken(path, "Wait for it, stop it, or choose another --run_dir.") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _leased(path: str) -> Iterator[None]:
    """Object stores have no locks, so the trainer keeps rewriting the time of day."""
    if files.exists(path) and time.time() - files.read_json(path) < _LEASE_SECONDS:
        raise _taken(path, f"If it has died, its claim ends within {_LEASE_SECONDS} seconds.")
    files.write_json(path, time.time())
    done = threading.Event()

    def renew() -> None:
        while not done.wait(_LEASE_SECONDS / 4):
            with contextlib.suppress(UserError):  # The next renewal is still in time.
                files.write_json(path, time.time())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        files.remove(path)
