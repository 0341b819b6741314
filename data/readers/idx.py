"""IDX, the format of MNIST, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from data.errors import DataError, reason
from data.spool import Spool

_GZIP_MAGIC = b"\x1f\x8b"
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_array(path: Path) -> np.ndarray:
    """The array in one IDX file, memory-mapped where it is large."""
    cure = "Copy or download it again."
    try:
        with path.open("rb") as file:
            packed = file.read(2) == _GZIP_MAGIC
        with gzip.open(path) if packed else path.open("rb") as stream:
            magic = stream.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not magic[3]:
                raise DataError(f"{path} is {'not an IDX file' if magic else 'empty'}. {cure}")
            shape = struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3]))
            dtype = np.dtype(_DTYPES[magic[2]])
            expected = math.prod(shape) * dtype.itemsize
            if packed:
                body = Spool().copy(stream, expected).array()
            else:
                body = np.memmap(path, np.uint8, mode="r")[stream.tell() :]
    except (EOFError, struct.error) as error:
        raise DataError(f"{path} is cut off. {cure}") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path} is damaged ({reason(error)}). {cure}") from error
    if len(body) != expected:
        fault = "cut off" if len(body) < expected else "too long"
        raise DataError(f"{path} is {fault}: its header promises {expected:,} bytes. {cure}")
    return body.view(dtype).reshape(shape)
