"""A table that names image files and their labels. Its columns are told by what they hold."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data import labels, limits, roles
from data.errors import DataError, some
from data.readers import csv_rows, file_column
from data.readers.csv_columns import FILE_HEADS, LABEL_HEADS, chosen_column, heading
from data.readers.csv_rows import Row
from data.readers.file_names import FileNames, Match, has_image_suffix
from data.readers.files import File
from data.source import Request

_NO_CLASSES = re.compile(
    r"|id|index|unnamed.*|.*(width|height|size|bytes|date|time|url|licen[cs]e|notes?|comments?"
    r"|remarks?|caption|description|confidence|score|author|format|hash|md5)"
)


class UnclearColumn(DataError):
    """Several columns could be the labels."""


class Table(NamedTuple):
    file: File
    labels: dict[int, str]  # By the image's index.
    roles: dict[int, str]
    file_column: str
    label_column: str | None
    notes: tuple[str, ...]


class _Grid(NamedTuple):
    """The rows below the header, all of one width."""

    heads: list[str]
    rows: list[Row]

    def column(self, number: int) -> list[str]:
        return [row.cells[number] for row in self.rows]

    def name(self, number: int) -> str:
        return self.heads[number].strip() if self.heads[number].strip() else str(number + 1)


def read(file: File, names: FileNames, request: Request, is_given: bool) -> Table:
    """A table that the user has not given must be mostly about these images, or cover most."""
    delimiter, column = file_column.find(file, names, request, is_given)
    if file.size_and_time()[0] > limits.MAX_LABEL_TABLE_BYTES:
        raise DataError(
            f"{file.path} is over {limits.MAX_LABEL_TABLE_BYTES >> 20} MiB, the limit for a table "
            "of labels. Keep only its files and labels, or give --labels=none."
        )
    with csv_rows.opened(file) as text:
        grid = _grid(file, list(csv_rows.parse(text, delimiter)), column, names)
        notes = csv_rows.encoding_note(
            file, text, (cell for row in grid.rows for cell in row.cells)
        )
    split_column = next((n for n in range(len(grid.heads)) if _holds_roles(grid.column(n))), None)
    own_role = roles.role_of(file.parts[-1].partition(".")[0])
    row_roles = [own_role] * len(grid.rows)
    if split_column is not None:
        row_roles = [roles.role_of(cell) for cell in grid.column(split_column)]
    images = _images_of_rows(file, grid, column, names, row_roles)
    named = len(set(images) - {None})
    if not is_given and 2 * named < min(len(set(grid.column(column))), len(names.images)):
        raise file_column.NamesNoFiles(f"{file.path} names few of the images.")

    label_column, texts = _labels(file, grid, {column, split_column}, request, is_given)
    found: dict[int, str] = {}
    for row, image, label in zip(grid.rows, images, texts, strict=False):
        if image is not None and label and found.setdefault(image, label) != label:
            raise DataError(
                f"{file.path}, line {row.line}, labels {names.images[image].name} as {label}, and "
                f"an earlier line as {found[image]}. Keep one label for each, or see --labels."
            )
    cells = zip(grid.column(column), images, strict=True)
    if absent := [cell.strip() for cell, image in cells if image is None and cell.strip()]:
        notes += (f"{file.name} names files that are not in the set: {some(absent)}.",)
    parts = {i: role for i, role in zip(images, row_roles, strict=True) if i is not None and role}
    return Table(file, found, parts, grid.name(column), label_column, notes)


def _grid(file: File, rows: list[Row], column: int, names: FileNames) -> _Grid:
    """Drops the titles, and finds the header if there is one."""

    def is_entry(row: Row) -> bool:
        cell = row.cells[column] if column < len(row.cells) else ""
        return has_image_suffix(cell) or bool(names.find(cell).images)

    first = next((number for number, row in enumerate(rows) if is_entry(row)), 0)
    above = [
        (any(heading(cell) in (*FILE_HEADS, *LABEL_HEADS) for cell in row.cells if cell), number)
        for number, row in enumerate(rows[: min(first, csv_rows.PREAMBLE_ROWS)])
        if len(row.cells) >= len(rows[first].cells)
        and not re.fullmatch(r"[\d\s./:-]+", row.cells[column])
    ]
    start = max(above)[1] + 1 if above else first
    header = rows[start - 1].cells if above else []
    body = [
        row
        for row in rows[start:]
        if row.cells != header
        and (is_entry(row) or (len(row.cells) > 1 and row.cells[0][:1] != "#"))
    ]
    width = max(column + 1, len(header) or max((len(row.cells) for row in body), default=0))
    for row in body:
        if len(row.cells) > width:
            raise DataError(
                f"{file.path}, line {row.line}, has {len(row.cells)} values where the header has "
                f"{width}. Put any text that holds the delimiter in quotes."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    return _Grid(header or [""] * width, body)


def _holds_roles(cells: Sequence[str]) -> bool:
    names = {cell for cell in cells if cell.strip()}
    return bool(names) and all(roles.role_of(name) and not roles.remainder(name) for name in names)


def _images_of_rows(
    file: File, grid: _Grid, column: int, names: FileNames, row_roles: Sequence[str | None]
) -> list[int | None]:
    matches = [names.find(cell) for cell in grid.column(column)]
    # Other folders count only if no row has the right ones, as when the images have been moved.
    least = 2 if any(match.closeness > 1 for match in matches) else 1
    return [
        _one_image(file, row, match, names, role) if match.closeness >= least else None
        for row, match, role in zip(grid.rows, matches, row_roles, strict=True)
    ]


def _one_image(file: File, row: Row, match: Match, names: FileNames, role: str | None) -> int:
    """Of several images with one name, the table's place or the row's other cells may tell."""
    home, cells = file.parts[:-1], {labels.spelled(cell) for cell in row.cells}
    tests = (
        lambda index: names.images[index].parts[: len(home)] == home,
        lambda index: names.role_of.get(index) == role,
        lambda index: not cells.isdisjoint(names.images[index].parts[:-1]),
    )
    images = match.images
    for test in tests if images[1:] else ():
        images = list(filter(test, images)) or images
    if images[1:]:
        raise DataError(
            f"{file.path}, line {row.line}, could mean "
            f"{some([names.images[index].name for index in images])}. Write each name there with "
            "its folder and its extension, or see --labels."
        )
    return images[0]


def _labels(
    file: File, grid: _Grid, taken: set[int | None], request: Request, is_given: bool
) -> tuple[str | None, list[str]]:
    """The name of the column of labels, and its texts. A table may have none."""
    free = [number for number in range(len(grid.heads)) if number not in taken]
    said = request.said.label_column
    column = chosen_column(said or request.like.label_column, grid.heads)
    if said and column is None and free:
        listed = some([grid.name(number) for number in free], 12)
        raise DataError(f"{file.path} has no column {said}. Give --label_column one of {listed}.")
    if column is None or (not said and column not in free):
        if texts := _one_hot(grid, free):
            return "headings", texts
        headed = [number for number in free if heading(grid.heads[number]) in LABEL_HEADS]
        candidates = headed or [number for number in free if _could_be_classes(grid, number)]
        if not candidates and len(free) == 1 and (is_given or "label" in file.parts[-1].lower()):
            candidates = free
        if not candidates:
            return None, []
        column = _only_one(file, grid, candidates)
    return grid.name(column), labels.in_column(grid.column(column))


def _only_one(file: File, grid: _Grid, candidates: list[int]) -> int:
    """Columns that group the images alike, as a class's number and its name do, count as one."""
    columns = [labels.in_column(grid.column(number)) for number in candidates]
    groups = len(set(zip(*columns, strict=True)))
    if any(len(set(column)) != groups for column in columns):
        listed = [grid.name(number) for number in candidates]
        raise UnclearColumn(
            f"{file.path} has several columns that could be the labels ({some(listed, 12)}). "
            f"Choose with --label_column={listed[0]}, or give --labels=none."
        )
    are_words = [not all(text.isdecimal() for text in column if text) for column in columns]
    return candidates[are_words.index(max(are_words))]


def _could_be_classes(grid: _Grid, number: int) -> bool:
    if grid.heads[number].strip() and _NO_CLASSES.fullmatch(heading(grid.heads[number])):
        return False
    tally = collections.Counter(filter(None, labels.in_column(grid.column(number))))
    are_measures = all(re.fullmatch(r"-?\d+([.,]\d+)?", text) for text in tally) and any(
        re.search(r"[.,]\d\d", text) for text in tally
    )
    return 1 < len(tally) < tally.total() and not are_measures


def _one_hot(grid: _Grid, free: list[int]) -> list[str] | None:
    """The labels of a table that has a column of 0 and 1 for each class."""
    if len(free) < 2 or not all(grid.heads[number].strip() for number in free):
        return None
    columns = np.array([labels.in_column(grid.column(number)) for number in free])  # [classes, N]
    if not np.isin(columns, ("0", "1")).all() or ((columns == "1").sum(axis=0) != 1).any():
        return None
    return [labels.spelled(grid.heads[free[n]]) for n in (columns == "1").argmax(axis=0)]
