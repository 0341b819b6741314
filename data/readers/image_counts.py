"""About how many images a file holds, told before any reader has been chosen."""

import contextlib
import itertools
import math
import zipfile
from typing import IO

from data.readers import csv_rows, npy
from data.readers.axes import square_side
from data.readers.csv_values import is_numeric
from data.readers.files import File

_FEWEST_PIXELS = 64  # Fewer numbers in a row describe a picture, and are none.
_UNKNOWN = 4  # Enough to outweigh a preview or two, so that the file's own reader has its say.


def count(file: File) -> int:
    # Each format has its own errors, and its reader names them.
    with contextlib.suppress(Exception):
        if csv_rows.matches(file.name):
            return _rows(file)
        with file.open() as stream:
            if file.suffix == ".npy":
                return _in_array(stream)
            if file.suffix == ".npz":
                with zipfile.ZipFile(stream) as archive:
                    return sum(_in_array(archive.open(name)) for name in archive.namelist())
    return 0 if csv_rows.matches(file.name) else _UNKNOWN


def _rows(file: File) -> int:
    with csv_rows.opened(file) as text:
        head = list(itertools.islice(text, csv_rows.PREAMBLE_ROWS))
        rows = csv_rows.parse(head, csv_rows.likeliest_delimiter(head))
        wide = sum(len(row.cells) >= _FEWEST_PIXELS and is_numeric(row.cells) for row in rows)
        return wide and wide + sum(1 for _ in text)


def _in_array(stream: IO[bytes]) -> int:
    shape, _, _ = npy.read_header(stream)
    is_pictures = shape[2:] or (shape[1:] and square_side(shape[1]))
    return shape[0] if is_pictures and math.prod(shape[1:]) >= _FEWEST_PIXELS else 0
