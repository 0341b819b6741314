"""The numbers of a table of pixels, a block of lines at a time.

A compiled reader takes each block. Only one that it rejects is read row by row, which copes with
more and can name the line at fault.
"""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from data.errors import DataError
from data.readers import csv_rows
from data.readers.csv_columns import number
from data.readers.csv_rows import Row


class Form(NamedTuple):
    """What the lines of one table look like."""

    path: str
    delimiter: str
    header: list[str] | None
    width: int
    numbers: Sequence[int]  # The columns to read as pixels, in order.
    texts: Sequence[int]  # And those to keep as they are spelled.


class Block(NamedTuple):
    values: np.ndarray  # float32 [rows, numbers]
    texts: list[list[str]]  # [texts][rows]


def is_numeric(cells: list[str]) -> bool:
    return 2 * sum(number(cell) is not None for cell in cells) > len(cells)


def read_block(form: Form, lines: list[str], lines_before: int) -> Block:
    return _compiled(form, lines) or _row_by_row(form, lines, lines_before)


def _compiled(form: Form, lines: list[str]) -> Block | None:
    import pyarrow as pa
    import pyarrow.csv

    idle = f"{form.delimiter} \n"
    lines = [line for line in lines if line.lstrip(idle)]
    if form.delimiter == " ":
        lines = [" ".join(line.split()) + "\n" for line in lines]
    if not lines:
        return None
    # Rows may end in further delimiters, if those have nothing between them.
    names = [str(column) for column in range(max(form.width, lines[0].count(form.delimiter) + 1))]
    if '"' in lines[0]:
        names = names[: form.width]
    types = dict.fromkeys(names, pa.string()) | dict.fromkeys(names[form.width :], pa.null())
    # Read in double precision first, as NumPy does, so that both ways round alike.
    types |= {names[column]: pa.float64() for column in form.numbers}
    has_commas = form.delimiter != "," and "," in lines[-1]
    content = "".join(lines).encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=len(content) // (os.cpu_count() or 1) + (1 << 16)
            ),
            pyarrow.csv.ParseOptions(delimiter=form.delimiter),
            pyarrow.csv.ConvertOptions(column_types=types, decimal_point=".,"[has_commas]),
        )
    except pa.ArrowInvalid:
        return None
    pixels = table.select(form.numbers).to_batches()
    values = np.concatenate([np.asarray(batch.to_tensor(null_to_nan=True)) for batch in pixels])
    texts = [table.column(column).to_pylist() for column in form.texts]
    # A header of numbers that joining files has repeated would pass for an image.
    has_header = form.header and is_numeric(form.header) and _has_header(form, values)
    if has_header or not np.isfinite(values).all() or "\ufeff".encode() in content:
        return None
    return Block(values.astype(np.float32, order="C"), texts)


def _has_header(form: Form, values: np.ndarray) -> bool:
    assert form.header is not None
    heads = [number(form.header[column]) or 0 for column in form.numbers]
    return bool((values == heads).all(axis=1).any())


def _row_by_row(form: Form, lines: list[str], lines_before: int) -> Block:
    rows = list(_whole_rows(form, csv_rows.parse(lines, form.delimiter, lines_before)))
    values = np.array([_pixels(form, row) for row in rows], np.float32)
    texts = [[row.cells[column] for row in rows] for column in form.texts]
    return Block(values.reshape(len(rows), len(form.numbers)), texts)


def _whole_rows(form: Form, rows: Iterator[Row]) -> Iterator[Row]:
    shortest = max(form.numbers) + 1  # A label at the end may be empty.
    for row in rows:
        is_remark = row.cells[0].startswith("#") and not is_numeric(row.cells)
        if row.cells == form.header or is_remark:
            continue
        if not shortest <= len(row.cells) <= form.width:
            raise DataError(
                f"{form.path}, line {row.line}, has {len(row.cells)} values where the table has "
                f"{form.width}. Complete or delete that line."
            )
        yield Row(row.line, row.cells + [""] * (form.width - len(row.cells)))


def _pixels(form: Form, row: Row) -> list[float]:
    values = [number(row.cells[column]) for column in form.numbers]
    if None in values:
        column = form.numbers[values.index(None)]
        text = row.cells[column].strip()
        found = f"holds {text[:20]!r}" if text else "is empty"
        raise DataError(
            f"{form.path}, line {row.line}, column {column + 1}, {found} where a pixel should be. "
            "Put a number there or delete the line."
        )
    return values  # type: ignore[return-value]
