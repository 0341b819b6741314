"""CSV with one square, grey image a row and perhaps a label, as Kaggle gives MNIST."""

import collections
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data import labels, roles
from data.errors import DataError, unused_note
from data.fingerprints import chunks
from data.readers import arrays, csv_columns, csv_rows, csv_values, files, label_list
from data.readers.csv_columns import Columns, number
from data.readers.csv_values import Form, is_numeric
from data.readers.files import File
from data.readers.spool import spooled
from data.reading import Reading
from data.source import Contents, Request

_SNIFFED_LINES = 50
_BLOCK_LETTERS = 1 << 22


class _Table(NamedTuple):
    part: arrays.Arrays
    label_column: str | None
    notes: tuple[str, ...]


def matches(path: Path) -> bool:
    return csv_rows.matches(path.name)


def read(path: Path, request: Request) -> Contents:
    """Reads one file, or a folder such as train.csv and test.csv."""
    found = [each for each in files.data_files(path) if matches(each)] if path.is_dir() else [path]
    lists = {label_list.beside(each) for each in found} if path.is_dir() else ()
    paths = {each.name: each for each in found if each not in lists}
    chosen = roles.of_files(path, paths, request)
    tables: dict[str, _Table] = {}
    end = None
    for role, name in chosen.items():
        tables[role] = _read_table(paths[name], request, role not in ("train", "all"), end)
        end = end or tables[role].label_column
    return arrays.to_contents(
        path,
        {role: table.part for role, table in tables.items()},
        request,
        Reading(splits=roles.as_stored(chosen), label_column=end),
        (
            *unused_note(paths, chosen.values()),
            *(n for each in tables.values() for n in each.notes),
        ),
    )


def _read_table(path: Path, request: Request, is_test: bool, first_column: str | None) -> _Table:
    """`first_column` is where the set's first table had its labels."""
    file = File.at(path)
    with csv_rows.opened(file) as text:
        head = list(itertools.islice(text, _SNIFFED_LINES))
        while not any(line.strip(",;|\t \n") for line in head) and (line := text.readline()):
            head.append(line)
        delimiter = csv_rows.likeliest_delimiter(head)
        header, width, start = _find_table(path, head, delimiter)
        columns = csv_columns.assign(str(path), header, width, request, is_test)
        kept = [] if columns.label is None else [columns.label]
        numbers = columns.pixels
        if columns.label_at_an_end:
            kept, numbers = [numbers[0], numbers[-1]], numbers[1:-1]
        form = Form(str(path), delimiter, header, width, numbers, kept)
        blocks = itertools.chain([head[start:]], iter(lambda: text.readlines(_BLOCK_LETTERS), []))
        table, texts = _read_values(form, blocks, start)
        notes = csv_rows.encoding_note(file, text, itertools.chain(*texts))
    if header:
        notes += unused_note(filter(None, header), (header[n] for n in (*numbers, *kept)))

    name = None if columns.label is None else _name_of(columns, header)
    if columns.label_at_an_end:
        name = _label_end(path, table, texts, request, first_column)
        texts = texts if name == "first" else texts[::-1]
        table = _with_corner(path, table, texts.pop(), at_start=name == "last")
        notes += (
            f"No column of {path.name} is headed 'label', so the {name} was taken for the labels.",
        )
    if _ends_with_totals(table):
        raise DataError(f"The last row of {path} holds the columns' totals. Delete that line.")
    if texts and request.like.is_format_1:  # Its runs took whatever reads as a number for one.
        texts[0] = [_as_in_format_1(text) for text in texts[0]]
    found = np.array(labels.in_column(texts[0])) if texts else None
    return _Table(arrays.Arrays(table, found, path, str(path), str(path), True), name, notes)


def _name_of(columns: Columns, header: list[str] | None) -> str:
    assert columns.label is not None
    place = {0: "first", columns.width - 1: "last"}.get(columns.label, str(columns.label + 1))
    return (header and header[columns.label].strip("# ")) or place


def _as_in_format_1(text: str) -> str:
    value = number(text.replace("_", ""))
    return str(int(value)) if value is not None and value.is_integer() else text


def _find_table(path: Path, lines: list[str], delimiter: str) -> tuple[list[str] | None, int, int]:
    """Skips any titles. Returns any header, the width, and how many lines precede the images."""
    head = list(csv_rows.parse(lines, delimiter))
    if not head:
        raise DataError(f"{path} is empty. Add one image a row.")
    widest, start = max(len(row.cells) for row in head), 0
    while len(head) > 1 and 2 * len(head[0].cells) <= widest and not is_numeric(head[0].cells):
        start = head.pop(0).line
    first = head[0].cells
    if is_numeric(first) and not _counts_columns(first):
        widths = collections.Counter(len(row.cells) for row in head)
        usual = widths.most_common(1)[0][0]
        # Where most labels at the end are empty, the few longer rows show the width.
        is_longer = csv_columns.square_side(usual) and widths[usual + 1]
        return (
            None,
            usual + bool(is_longer and lines[-1].rstrip("\n").count(delimiter) >= usual),
            start,
        )
    return first, len(first), head[0].line


def _counts_columns(cells: list[str]) -> bool:
    """Whether this is the header 0, 1, 2, … that pandas gives to columns without names."""
    numbers = [cell.strip() for cell in cells if number(cell) is not None]
    return any(numbers == [str(start + step) for step in range(len(numbers))] for start in (0, 1))


def _read_values(
    form: Form, blocks: Iterator[list[str]], lines_before: int
) -> tuple[np.ndarray, list[list[str]]]:
    """The numbers [N, columns], in the tightest type that holds them all, and the texts."""
    texts: list[list[str]] = [[] for _ in form.texts]
    kinds: list[tuple[np.dtype, int]] = []  # The type and the length in bytes of each block.

    def packed() -> Iterator[bytes]:
        line = lines_before
        for lines in blocks:
            block = csv_values.read_block(form, lines, line)
            line += len(lines)
            for whole, part in zip(texts, block.texts, strict=True):
                whole.extend(part)
            values = _tightest(block.values)
            kinds.append((values.dtype, values.nbytes))
            yield values.tobytes()

    content = spooled(packed())
    if not content.size:
        raise DataError(f"{form.path} has a header but no images. Add one image a row.")
    dtype = np.result_type(*{kind for kind, _ in kinds})
    if any(kind != dtype for kind, length in kinds if length):
        pieces = np.split(content, np.cumsum([length for _, length in kinds])[:-1])
        content = spooled(
            piece.view(kind).astype(dtype).tobytes()
            for piece, (kind, _) in zip(pieces, kinds, strict=True)
        )
    return content.view(dtype).reshape(-1, len(form.numbers)), texts


def _tightest(values: np.ndarray) -> np.ndarray:
    for dtype in (np.uint8, np.uint16):
        with np.errstate(invalid="ignore"):
            narrow = values.astype(dtype)
        if (narrow == values).all() and not np.signbit(values).any():
            return narrow
    return values


def _numbers(texts: list[str]) -> np.ndarray:
    values = {text: number(text) for text in set(texts)}
    return np.array([math.nan if values[text] is None else values[text] for text in texts])


def _label_end(
    path: Path, table: np.ndarray, texts: list[list[str]], request: Request, first: str | None
) -> str:
    """Returns first or last. `texts` has those two columns, and `table` the ones between."""
    ends = [_numbers(column) for column in texts]
    shown = csv_columns.label_end(ends, [table[:, 0], table[:, -1]])
    like = request.like
    known = next((end for end in (first, like.label_column) if end in ("first", "last")), None)
    is_own = like.is_format_1 or like.place in (str(path), str(path.parent))
    if known and (is_own or shown in (None, known)):
        return known
    if not shown and not ends[0].any() and not ends[1].any():
        return "first"  # One class, called 0, either way.
    if known or not shown:
        raise DataError(
            f"{path} does not show whether its first or its last column holds the labels. "
            "Give --label_column=first or --label_column=last."
        )
    return shown


def _with_corner(path: Path, table: np.ndarray, texts: list[str], at_start: bool) -> np.ndarray:
    """Puts back the end column that turned out to be a pixel."""
    corner = _numbers(texts).astype(np.float32)
    if np.isnan(corner).any():
        row = int(np.isnan(corner).argmax())
        raise DataError(
            f"In {path}, image {row + 1} has {texts[row].strip()[:20]!r} where a pixel should be. "
            "Put a number there or delete the line."
        )
    corner = _tightest(corner[:, None])
    dtype, start = np.result_type(corner, table), 0

    def joined() -> Iterator[bytes]:
        nonlocal start
        for chunk in chunks(table):
            pair = [corner[start : (start := start + len(chunk))], chunk]
            yield np.concatenate(pair if at_start else pair[::-1], axis=1, dtype=dtype).tobytes()

    return spooled(joined()).view(dtype).reshape(len(table), -1)


def _ends_with_totals(table: np.ndarray) -> bool:
    """Whether the last row sums the others, which would pass for a very bright image."""
    if len(table) < 3 or table[-1].max() <= table[:-1].max():
        return False
    return np.allclose(table[:-1].sum(axis=0, dtype=np.float64), table[-1], rtol=0.01, atol=0.01)
