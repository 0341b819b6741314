"""A table that names image files and their labels. Its columns are told by what they hold."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data import labels, limits, roles
from data.errors import DataError, some
from data.readers import csv_rows, file_column, table_splits
from data.readers.csv_columns import FILE_HEADS, LABEL_HEADS, chosen_column, heading
from data.readers.csv_rows import Row
from data.readers.file_names import FileNames, has_image_suffix
from data.readers.files import File
from data.readers.label_names import is_never_classes, sounds_like_classes
from data.source import Request


class Table(NamedTuple):
    file: File
    labels: dict[int, str]  # By the image's index.
    splits: dict[int, str]  # The name of each image's split: in a column, or the table's own.
    has_split_column: bool
    columns: list[str]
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
    columns = [grid.column(number) for number in range(len(grid.heads))]
    others = [[] if number == column else cells for number, cells in enumerate(columns)]
    split_column = table_splits.column_of(grid.heads, others, request)
    splits = [file.parts[-1]] * len(grid.rows)
    if split_column is not None:
        splits = table_splits.names_in(grid.heads[split_column], columns[split_column])
    images = _images_of_rows(file, grid, column, names, splits)
    named = len(set(images) - {None})
    if not is_given and 2 * named < min(len(set(grid.column(column))), len(names.images)):
        raise file_column.NamesNoFiles(
            f"Few of the files that {file.path} names are here. To use it, give it as --labels."
        )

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
    split_of = {i: name for i, name in zip(images, splits, strict=True) if i is not None}
    heads = [grid.name(number) for number in range(len(columns))]
    has_split_column = split_column is not None
    return Table(file, found, split_of, has_split_column, heads, heads[column], label_column, notes)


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
    body = [row for row in body if len(row.cells) <= width or is_entry(row)]  # Less any footnote.
    for row in body:
        if len(row.cells) > width:
            raise DataError(
                f"{file.path}, line {row.line}, has {len(row.cells)} values where the header has "
                f"{width}. Put any text that holds the delimiter in quotes."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    return _Grid(header or [""] * width, body)


def _images_of_rows(
    file: File, grid: _Grid, column: int, names: FileNames, splits: Sequence[str]
) -> list[int | None]:
    """Files that share a name are told apart by the table's place, splits or other cells."""
    matches = [names.find(cell) for cell in grid.column(column)]
    # Other folders count only if no row has the right ones, as when the images have been moved.
    least = 2 if any(match.closeness > 1 for match in matches) else 1
    are_shared = any(match.images[1:2] for match in matches)
    role_of = {name: roles.role_of(name.partition(".")[0]) for name in set(splits)}
    wholes = [names.whole(cell) for cell in grid.column(column)]
    # Among whole paths, a row for a file that has gone must not label one of a like name.
    is_literal = not file.parts[:-1] and 2 * wholes.count(None) < len(wholes)
    found: list[int | None] = []
    for row, match, split, whole in zip(grid.rows, matches, splits, wholes, strict=True):
        images = match.images if match.closeness >= least else []
        if is_literal and whole is not None:
            found.append(whole)
            continue
        if is_literal and has_image_suffix(cell := row.cells[column]):
            images = [index for index in images if names.is_ending_of(cell, index)]
        if are_shared and images:
            images = names.narrowed(images, row.cells, file.parts[:-1], role_of[split])
        if images[1:2]:
            raise DataError(
                f"{file.path}, line {row.line}, could mean "
                f"{some([names.images[index].name for index in images])}. Write each name there "
                "with its folder and its extension, or give --labels=none."
            )
        found.append(images[0] if images else None)
    return found


def _labels(
    file: File, grid: _Grid, taken: set[int | None], request: Request, is_given: bool
) -> tuple[str | None, list[str]]:
    """The name of the column of labels, and its texts. A table may have none."""
    free = [number for number in range(len(grid.heads)) if number not in taken]
    said, like = request.said.label_column, request.like.label_column
    if like and like.isdecimal() and any(grid.heads[number].strip() for number in free):
        like = None  # A place in a table with no header says nothing of one that has a header.
    column = chosen_column(said or like, grid.heads)
    if column is not None and (said or column in free):
        return grid.name(column), labels.in_column(grid.column(column))
    if said or not request.wants_labels:
        return None, []
    if texts := _one_hot(grid, free):
        return "headings", texts
    is_meant = is_given or sounds_like_classes(file.parts[-1]) or roles.role_of(file.parts[-1])
    headed = [number for number in free if heading(grid.heads[number]) in LABEL_HEADS]
    candidates = headed or [number for number in free if _could_be_classes(grid, number)]
    if not candidates and len(free) == 1 and is_meant and not is_never_classes(grid.heads[free[0]]):
        candidates = free
    if not candidates:
        return None, []
    column = _only_one(file, grid, candidates)
    head, texts = grid.heads[column].strip(), labels.in_column(grid.column(column))
    is_known = any(text in request.like.classes for text in set(texts) if not text.isdecimal())
    is_sure = headed or is_known or sounds_like_classes(head) or not head or (is_meant and not like)
    if not is_sure:
        raise DataError(
            f"The column {head} of {file.path} may or may not hold labels. Give "
            f"--label_column={head} if it does, or else --labels=none."
        )
    return grid.name(column), texts


def _only_one(file: File, grid: _Grid, candidates: list[int]) -> int:
    """Columns that group the images alike, as a class's number and its name do, count as one."""
    columns = [labels.in_column(grid.column(number)) for number in candidates]
    groups = len(set(zip(*columns, strict=True)))
    if any(len(set(column)) != groups for column in columns):
        listed = [grid.name(number) for number in candidates]
        raise DataError(
            f"{file.path} has several columns that could be the labels ({some(listed, 12)}). "
            f"Choose with --label_column={listed[0]}, or give --labels=none."
        )
    are_words = [not all(text.isdecimal() for text in column if text) for column in columns]
    return candidates[are_words.index(max(are_words))]


def _could_be_classes(grid: _Grid, number: int) -> bool:
    if is_never_classes(grid.heads[number]):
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
