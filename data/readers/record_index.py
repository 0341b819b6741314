"""Random access to the `tf.train.Example`s of TFRecord files."""

import functools
import gzip
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from data.errors import DataError, reason
from data.fingerprints import digest_files
from data.readers.files import File
from data.readers.spool import blocks_of, spooled

# A record is its length (8 bytes), a checksum (4), the payload and another checksum (4).
_HEADER, _FOOTER = 12, 4
_GZIP_MAGIC = b"\x1f\x8b\x08"
_CURE = "Copy or write it again."

Features = Any  # The map from names to `tf.train.Feature`s in one example.


class RecordIndex:
    """Knows where each record lies, once `scan` has been run through."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = list(paths)
        self._unpacked: dict[int, np.ndarray] = {}
        self._places: list[tuple[int, int, int]] = []  # (file, offset, length)

    def __len__(self) -> int:
        return len(self._places)

    def scan(self) -> Iterator[Features]:
        """Yields every example in order, verifying checksums and noting its place."""
        for number, path in enumerate(self._paths):
            is_packed = self._unpack(number)
            size = len(self._unpacked[number]) if is_packed else path.stat().st_size
            with gzip.open(path) if is_packed else path.open("rb") as stream:
                while header := stream.read(_HEADER):
                    length = int.from_bytes(header[:8], "little")
                    is_sound = _checks_out(header[:8], header[8:]) and length < size
                    start, payload = stream.tell(), stream.read(length if is_sound else 0)
                    if not (is_sound and _checks_out(payload, stream.read(_FOOTER))):
                        raise DataError(
                            f"{path} is damaged, cut off or not a TFRecord file. {_CURE}"
                        )
                    self._places.append((number, start, length))
                    yield _parse(payload, path)

    def features(self, index: int) -> Features:
        number, offset, length = self._places[index]
        path = self._paths[number]
        if number in self._unpacked:
            return _parse(self._unpacked[number][offset : offset + length].tobytes(), path)
        try:
            with path.open("rb") as file:
                file.seek(offset)
                return _parse(file.read(length), path)
        except OSError as error:
            raise DataError(f"Cannot read {path} ({reason(error)}). {_CURE}") from error

    def name(self, index: int) -> str:
        """For messages."""
        return f"record {index % len(self)} in {self._paths[self._places[index][0]]}"

    def identity(self) -> str:
        return digest_files([File.at(path) for path in self._paths])

    def _unpack(self, number: int) -> bool:
        """Unpacks the file if it is gzipped, and says whether it was."""
        path = self._paths[number]
        with path.open("rb") as file:
            start = file.read(8).ljust(8, b"\0")
        # A plain file starts with a length, which can look like gzip's mark by chance.
        plain = struct.unpack("<Q", start)[0] < path.stat().st_size
        if plain or not start.startswith(_GZIP_MAGIC):
            return False
        try:
            with gzip.open(path) as stream:
                self._unpacked[number] = spooled(blocks_of(stream))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DataError(f"{path} is damaged or cut off. {_CURE}") from error
        return True


def _checks_out(content: bytes, stored: bytes) -> bool:
    """The format stores each CRC-32C rotated and offset."""
    crc = google_crc32c.value(content)
    return stored == struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.cache
def _example_class() -> Any:
    """This copy of `tf.train.Example` needs no TensorFlow."""
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example


def _parse(payload: bytes, path: Path) -> Features:
    example = _example_class()
    try:
        return example.FromString(payload).features.feature
    except Exception as error:  # protobuf's DecodeError, from a package that we do not import.
        raise DataError(f"{path} does not hold tf.train.Example records. {_CURE}") from error
