"""CSV with one square, grey image a row and perhaps a label, as Kaggle gives MNIST."""

import collections
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from data import labels
from data.errors import DataError
from data.readers import arrays, csv_rows, files
from data.readers.csv_rows import Row
from data.readers.spool import spooled
from data.source import Contents

_LABEL_HEADS = {"label", "labels", "class", "target", "y", "digit", "category", "character"}
_INDEX_HEADS = {"", "id", "index", "imageid", "image_id", "unnamed: 0", "filename", "file"}
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null"}
# Titles and remarks may come before the table, in so many rows at most.
_PREAMBLE_ROWS = 30
# A column that is this often the same looks like a corner of the background.
_BACKGROUND_SHARE = 0.9


def matches(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def read(path: Path) -> Contents:
    """Reads one file, or a folder such as train.csv and test.csv."""
    if not path.is_dir():
        part, notes = _read_table(path)
        return arrays.to_contents({"all": part}, notes)
    names = [entry.name for entry in files.visible(path) if matches(entry)]
    roles = files.assign_roles(path, names)
    parts, notes = {}, files.unused_note(names, roles.values())
    for role, name in roles.items():
        parts[role], table_notes = _read_table(path / name)
        notes += table_notes
    return arrays.to_contents(parts, notes)


@dataclasses.dataclass(frozen=True)
class _Columns:
    """What each column holds."""

    width: int
    pixels: list[int]
    label: int | None = None
    # Whether `pixels` has one column too many, its first or its last being the label.
    label_at_an_end: bool = False


def _read_table(path: Path) -> tuple[arrays.Arrays, tuple[str, ...]]:
    header, width, rows = _find_table(path)
    columns = _assign_columns(path, header, width)
    ends = [columns.pixels[0], columns.pixels[-1]] if columns.label_at_an_end else []
    kept: dict[int, list[str]] = {
        column: [] for column in (ends if columns.label is None else [columns.label])
    }
    lines = []

    def pixel_rows() -> Iterator[bytes]:
        for row in rows:
            if row.cells == header or _is_remark(row):  # Joining files repeats the header.
                continue
            if len(row.cells) != columns.width:
                raise DataError(
                    f"{path}, line {row.line}, has {len(row.cells)} values where the table has "
                    f"{columns.width}. Complete or delete that line."
                )
            lines.append(row.line)
            for column, texts in kept.items():
                texts.append(row.cells[column])
                # An end column may turn out to be pixels, and is checked then.
                row.cells[column] = repr(_number(row.cells[column]) or 0.0)
            yield _pixel_values(path, row, columns.pixels).tobytes()

    values = spooled(pixel_rows()).view(np.float32)
    if not lines:
        raise DataError(f"{path} has a header but no images. Add one image a row.")
    table = values.reshape(len(lines), -1)

    label = columns.label
    notes: list[str] = []
    if header:
        used = [header[column] for column in (*columns.pixels, *kept)]
        notes.extend(files.unused_note(filter(None, header), used))
    if ends:
        first = _label_comes_first(path, *kept.values())
        label, corner = ends if first else ends[::-1]
        table = table[:, 1:] if first else table[:, :-1]
        for line, text in zip(lines, kept[corner], strict=True):
            _check_pixel(path, line, corner, text)
        notes.append(
            f"No column of {path.name} is headed 'label', so the "
            f"{'first' if first else 'last'} was taken for the labels."
        )
    if _ends_with_totals(table):
        raise DataError(f"{path}, line {lines[-1]}, holds the columns' totals. Delete that line.")
    names = None if label is None else _class_names(path, lines, kept[label])
    return arrays.Arrays(table, names, path, str(path), str(path)), tuple(notes)


def _ends_with_totals(table: np.ndarray) -> bool:
    """Whether the last row sums the others, which would pass for a very bright image."""
    if len(table) < 3 or table[-1].max() <= table[:-1].max():
        return False
    return np.allclose(table[:-1].sum(axis=0, dtype=np.float64), table[-1], rtol=0.01, atol=0.01)


def _find_table(path: Path) -> tuple[list[str] | None, int, Iterator[Row]]:
    """Skips any titles. Returns the header if there is one, the width and the other rows."""
    rows = csv_rows.rows(path)
    head = list(itertools.islice(rows, _PREAMBLE_ROWS))
    if not head:
        raise DataError(f"{path} is empty. Add one image a row.")
    widest = max(len(row.cells) for row in head)
    while len(head) > 1 and 2 * len(head[0].cells) <= widest and not _is_numeric(head[0].cells):
        del head[0]
    first = head[0].cells
    if _is_numeric(first) and not _counts_columns(first):
        widths = collections.Counter(len(row.cells) for row in head)
        return None, widths.most_common(1)[0][0], itertools.chain(head, rows)
    return first, len(first), itertools.chain(head[1:], rows)


def _is_numeric(cells: list[str]) -> bool:
    return 2 * sum(_number(cell) is not None for cell in cells) > len(cells)


def _is_remark(row: Row) -> bool:
    return row.cells[0].startswith("#") and not _is_numeric(row.cells)


def _counts_columns(cells: list[str]) -> bool:
    """Whether this is the header 0, 1, 2, … that pandas gives to columns without names."""
    numbers = [cell.strip() for cell in cells if _number(cell) is not None]
    return any(numbers == [str(start + step) for step in range(len(numbers))] for start in (0, 1))


def _assign_columns(path: Path, header: list[str] | None, width: int) -> _Columns:
    heads = [cell.strip().lstrip("# ").lower() for cell in header or []]
    named = [column for column, head in enumerate(heads) if head in _LABEL_HEADS]
    if len(named) > 1:
        raise DataError(
            f"{path} has several columns that could be the labels "
            f"({', '.join(heads[column] for column in named)}). Keep one."
        )
    others = {column for column, head in enumerate(heads) if head in _INDEX_HEADS} | set(named)
    pixels = [column for column in range(width) if column not in others]
    if arrays.square_side(len(pixels)):
        return _Columns(width, _in_pixel_order(pixels, heads), named[0] if named else None)
    if heads and pixels:
        # Pixels are headed alike but for their numbers, which sets any other column apart.
        kinds = {column: re.sub(r"\d+", "", heads[column]) for column in pixels}
        usual = collections.Counter(kinds.values()).most_common(1)[0][0]
        alike = [column for column in pixels if kinds[column] == usual]
        odd = [column for column in pixels if kinds[column] != usual]
        if arrays.square_side(len(alike)) and (named or len(odd) == 1):
            return _Columns(width, _in_pixel_order(alike, heads), (named or odd)[0])
    if not named and arrays.square_side(len(pixels) - 1):
        return _Columns(width, pixels, label_at_an_end=True)
    raise DataError(
        f"{path} has {len(pixels)} pixel columns, which do not make a square image. Give each row "
        "a square grey image and at most a label, or save other shapes as .npz."
    )


def _in_pixel_order(pixels: list[int], heads: list[str]) -> list[int]:
    """Sorts columns headed pixel0, pixel1, … by number, since tools sort pixel10 before pixel2."""
    found = [re.fullmatch(r"(\D*)(\d+)", heads[column]) for column in pixels] if heads else [None]
    if not all(found) or len({match[1] for match in found if match}) > 1:
        return pixels
    numbers = [int(match[2]) for match in found if match]
    return [column for _, column in sorted(zip(numbers, pixels, strict=True))]


def _number(text: str) -> float | None:
    try:
        value = float(text.replace(",", "."))  # A comma left inside a cell is a decimal mark.
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _pixel_values(path: Path, row: Row, columns: list[int]) -> np.ndarray:
    cells = [row.cells[column] for column in columns]
    try:
        values = np.array(cells, np.float32)
        if np.isfinite(values).all():
            return values
    except ValueError:
        pass
    checked = [_check_pixel(path, row.line, column, row.cells[column]) for column in columns]
    return np.array(checked, np.float32)


def _check_pixel(path: Path, line: int, column: int, text: str) -> float:
    value = _number(text)
    if value is None:
        found = f"holds {text.strip()[:20]!r}" if text.strip() else "is empty"
        raise DataError(
            f"{path}, line {line}, column {column + 1}, {found} where a pixel should be. "
            "Put a number there or delete the line."
        )
    return value


def _label_comes_first(path: Path, first: list[str], last: list[str]) -> bool:
    """Tells the label from a corner pixel, given the whole of both end columns."""
    starts, ends = ([_number(text) for text in column] for column in (first, last))
    for numbers in (starts, ends):
        if 2 * numbers.count(None) > len(numbers):
            return numbers is starts  # Text.
    whole = [all(value is None or value.is_integer() for value in end) for end in (starts, ends)]
    if whole[0] != whole[1]:
        return whole[0]
    tallies = [collections.Counter(end) for end in (starts, ends)]
    flat = [max(tally.values()) >= _BACKGROUND_SHARE * len(first) for tally in tallies]
    # Kaggle's order stands unless the values speak against it.
    if flat[1] or (not flat[0] and len(tallies[0]) <= len(tallies[1])):
        return True
    if flat[0] and len(tallies[1]) <= max(10, math.sqrt(len(last))):
        return False
    raise DataError(
        f"{path} does not show whether its first or its last column holds the labels. "
        "Add a header row that calls that column 'label'."
    )


def _class_names(path: Path, lines: list[int], texts: list[str]) -> np.ndarray:
    names = []
    for line, text in zip(lines, texts, strict=True):
        if text.strip().lower() in _MISSING:
            raise DataError(
                f"{path}, line {line}, has no label ({text.strip()!r}). Label every image, or none."
            )
        number = _number(text)
        if number is not None and not number.is_integer():
            raise DataError(
                f"{path}, line {line}, has the label {text.strip()}, which is not a class. "
                "Use whole numbers or text."
            )
        names.append(labels.class_name(text if number is None else number))
    return np.array(names)
