"""One trainer at a time in a run folder."""

import contextlib
import errno
import os
import threading
import time
from collections.abc import Iterator

import filelock

from experiments.cli.errors import UserError
from experiments.storage import files

LOCK_NAME = ".trainer.lock"
LEASE_NAME = ".trainer.lease"

_LEASE_SECONDS = 60
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # As Lustre and NFS may answer.


@contextlib.contextmanager
def sole_trainer(folder: str) -> Iterator[None]:
    lock = _acquired(files.join(folder, LOCK_NAME)) if files.is_local(folder) else None
    with contextlib.ExitStack() as stack:
        if lock:
            stack.callback(lock.release)
        else:
            stack.enter_context(_leased(files.join(folder, LEASE_NAME)))
        yield


def _taken(path: str, cure: str) -> UserError:
    return UserError(f"Another trainer is using {os.path.dirname(path)}. {cure}")


def _acquired(path: str) -> filelock.BaseFileLock | None:
    """A lock that ends with the process, however it ends. None if the file system has none."""
    lock = filelock.FileLock(path, timeout=0, fallback_to_soft=False)
    with files.blame_disk(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise _taken(path, "Wait for it, stop it, or choose another --run_dir.") from None
        except OSError as error:
            if error.errno in _NO_LOCKS:
                return None
            raise
    return lock


@contextlib.contextmanager
def _leased(path: str) -> Iterator[None]:
    """Where there are no locks, the trainer keeps rewriting the time of day."""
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
