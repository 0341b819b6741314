"""IDX, the format of MNIST, gzipped or not."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from data import roles
from data.errors import DataError, reason, unused_note
from data.readers import arrays, files
from data.readers.spool import blocks_of, spooled
from data.reading import Reading
from data.source import Contents, Request

_GZIP_MAGIC = b"\x1f\x8b"
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
# Matches "train-images-idx3-ubyte.gz", and "train-images.idx3-ubyte" as some unpackers write it.
_ENDING = re.compile(r"([-._]idx\d?([-._](u?byte|short|int|float|double))?|-ubyte)(\.gz)?$")


def matches(path: Path) -> bool:
    return _ENDING.search(path.name.lower()) is not None


def read(path: Path, request: Request) -> Contents:
    """Reads one file of images, or a folder of them, with the label files beside them."""
    if not path.is_dir():
        if "labels" in path.name.lower():
            raise DataError(f"{path} holds labels. Give --dataset the images, or their folder.")
        return arrays.to_contents(path, {"all": _read_pair(path)}, request, Reading())
    found = _by_stem(path)
    images = [stem for stem in found if "labels" not in stem]
    if not images:
        raise DataError(f"{path} has IDX labels but no images. Put the image files beside them.")
    chosen = roles.of_files(path, images, request)
    parts = {role: _read_pair(found[stem]) for role, stem in chosen.items()}
    reading = Reading(splits=roles.as_stored(chosen))
    return arrays.to_contents(path, parts, request, reading, unused_note(images, chosen.values()))


def find(folder: Path, stem: str) -> Path | None:
    """The IDX file with a stem such as "train-images", however its ending is spelled."""
    return _by_stem(folder).get(stem) if folder.is_dir() else None


def _stem(path: Path) -> str:
    return _ENDING.sub("", path.name.lower())


def _by_stem(folder: Path) -> dict[str, Path]:
    # In reverse, so that an unpacked file wins over its gzipped twin.
    entries = reversed(files.visible(folder))
    return {_stem(entry): entry for entry in entries if matches(entry) and entry.is_file()}


def _read_pair(images: Path) -> arrays.Arrays:
    stem = _stem(images)
    labels = find(images.parent, stem.replace("images", "labels")) if "images" in stem else None
    return arrays.Arrays(
        read_array(images), read_array(labels) if labels else None, images, str(images), str(labels)
    )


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
                body = spooled(blocks_of(stream, expected))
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
