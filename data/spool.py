"""Random access to data that has to be unpacked first, however large it is."""

import io
import math
import tempfile
from typing import IO

import numpy as np

from data import limits
from data.errors import DataError, reason


class Spool:
    """Collects bytes in memory, moves them to a temporary file when many, and maps an array."""

    def __init__(self) -> None:
        self._file: IO[bytes] = io.BytesIO()
        self.size = 0

    def write(self, block: bytes) -> None:
        self.size += len(block)
        try:
            if isinstance(self._file, io.BytesIO) and self.size > limits.IN_MEMORY_BYTES:
                held = self._file
                # It has no name, so it goes with the last array that maps it.
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                self._file.write(held.getbuffer())
            self._file.write(block)
            self._file.flush()
        except OSError as error:
            raise DataError(
                f"Cannot unpack the data into {tempfile.gettempdir()} ({reason(error)}). "
                "Free some space, or set TMPDIR to a larger disk."
            ) from error

    def copy(self, stream: io.BufferedIOBase | IO[bytes], limit: float = math.inf) -> "Spool":
        """Takes the rest of a stream, stopping soon after `limit` bytes."""
        while self.size <= limit and (block := stream.read(1 << 20)):
            self.write(block)
        return self

    def array(self) -> np.ndarray:
        """Everything written, as flat uint8. Nothing more can be written afterwards."""
        if isinstance(self._file, io.BytesIO):
            return np.frombuffer(self._file.getbuffer(), np.uint8)
        with self._file:
            return np.memmap(self._file, np.uint8, mode="r")
