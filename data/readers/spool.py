"""Random access to data that has to be unpacked first, however large it is."""

import io
import math
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from data import limits
from data.errors import DataError, reason


def spooled(blocks: Iterable[bytes]) -> np.ndarray:
    """The blocks as flat uint8: in memory, or mapped from a temporary file if they are many."""
    with tempfile.SpooledTemporaryFile(limits.IN_MEMORY_BYTES) as file:
        for block in blocks:
            try:
                file.write(block)
                file.flush()
            except OSError as error:
                raise DataError(
                    f"Cannot unpack the data into {tempfile.gettempdir()} ({reason(error)}). "
                    "Free some space, or set TMPDIR to a larger disk."
                ) from error
        if file.tell() > limits.IN_MEMORY_BYTES:
            return np.memmap(file, np.uint8, mode="r")
        file.seek(0)
        return np.frombuffer(file.read(), np.uint8)


def blocks_of(stream: io.BufferedIOBase | IO[bytes], limit: float = math.inf) -> Iterator[bytes]:
    """The rest of a stream, stopping soon after `limit` bytes."""
    while limit >= 0 and (block := stream.read(1 << 20)):
        limit -= len(block)
        yield block
