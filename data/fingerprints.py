"""Digests of contents that do not depend on where the contents are kept."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import IO, Protocol

import numpy as np

from data import limits


def chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Slices of the first axis, small enough that a memory-mapped array is never read whole."""
    rows = max(1, limits.CHUNK_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), rows):
        yield array[start : start + rows]


class Stored(Protocol):
    def open(self) -> IO[bytes]: ...

    def size_and_time(self) -> tuple[int, int]: ...


def digest(*parts: object, dtype: np.dtype | None = None) -> str:
    """Hashes arrays by their values, as `dtype` if given, and anything else by its `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{(dtype or part.dtype).str}{part.shape}".encode())
            for chunk in chunks(part):
                state.update(np.ascontiguousarray(chunk, dtype).data)
        else:
            state.update(repr(part).encode())
        state.update(b"\0")
    return state.hexdigest()[:20]


def digest_files(files: Sequence[Stored]) -> str:
    """Hashes the files' bytes or, where that would take long, their sizes and times."""
    stats = [file.size_and_time() for file in files]
    if sum(size for size, _ in stats) > limits.HASHED_BYTES:
        return digest(stats)
    state = hashlib.sha256()
    for file, (size, _) in zip(files, stats, strict=True):
        state.update(size.to_bytes(8, "little"))
        with file.open() as stream:
            while block := stream.read(min(size, limits.CHUNK_BYTES)):
                state.update(block)
    return state.hexdigest()[:20]
