"""Digests of contents that do not depend on where the contents are kept."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from data import limits


def chunks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Slices of the first axis, small enough that a memory-mapped array is never read whole."""
    rows = max(1, limits.CHUNK_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), rows):
        yield array[start : start + rows]


def digest(*parts: object) -> str:
    """Hashes arrays by their values, and anything else by its `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype.str}{part.shape}".encode())
            for chunk in chunks(part):
                state.update(np.ascontiguousarray(chunk).data)
        else:
            state.update(repr(part).encode())
        state.update(b"\0")
    return state.hexdigest()[:20]


def digest_files(paths: Sequence[Path]) -> str:
    """Hashes the files' bytes or, where that would take long, their sizes and times."""
    stats = [path.stat() for path in paths]
    if sum(stat.st_size for stat in stats) > limits.HASHED_BYTES:
        return digest([(stat.st_size, int(stat.st_mtime)) for stat in stats])
    state = hashlib.sha256()
    for path, stat in zip(paths, stats, strict=True):
        state.update(stat.st_size.to_bytes(8, "little"))
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: state)
    return state.hexdigest()[:20]
