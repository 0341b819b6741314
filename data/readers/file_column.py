"""Finds the delimiter and the column by which a table names a set's images, if it does."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from data.errors import DataError
from data.readers import csv_rows
from data.readers.csv_columns import FILE_HEADS, LABEL_HEADS, chosen_column, heading
from data.readers.file_names import FileNames, has_image_suffix
from data.readers.files import File
from data.source import Request

_SAMPLED_ROWS = 200
_MOST_COLUMNS = 60  # A wider table more likely holds pixels, with any file's name at its start.
_TELLING_NAME = re.compile("label|class|annotat|truth|train|test|val", re.IGNORECASE)


class NamesNoFiles(DataError):
    """The table is about something else."""


class _Candidate(NamedTuple):
    merit: tuple[int, ...]
    delimiter: str
    column: int
    images: list[Sequence[int]]  # Those that each row would mean.


def find(file: File, names: FileNames, request: Request, is_given: bool) -> tuple[str, int]:
    is_meant = is_given or _TELLING_NAME.search(file.parts[-1]) is not None
    try:
        top, candidates = _search(file, names, is_meant)
    except DataError as error:
        if is_given or "label" in file.parts[-1].lower():
            raise
        raise NamesNoFiles(str(error)) from error
    if not candidates:
        raise NamesNoFiles(
            f"No column of {file.path} names any image of the set, such as {names.images[0].name}. "
            "Correct its names, or give --labels another table or none."
        )
    best = max(candidates, key=lambda each: each.merit)
    rivals = [each for each in candidates if each.delimiter == best.delimiter]
    said = request.said.file_column
    wish = said or request.like.file_column
    wished = {chosen_column(wish, row.cells) for row in csv_rows.parse(top, best.delimiter)}
    for rival in reversed(rivals):
        # A column's number means something else in a later table that has a better column.
        if rival.column in wished and (said or rival.merit[:2] == best.merit[:2]):
            return rival.delimiter, rival.column
    if said:
        raise DataError(f"{file.path} has no column {said} that names images. See --file_column.")
    for rival in rivals:
        if rival.merit == best.merit and rival.images != best.images:
            raise DataError(
                f"Columns {best.column + 1} and {rival.column + 1} of {file.path} could each name "
                f"the files. Say which does, as in --file_column={best.column + 1}."
            )
    return best.delimiter, best.column


def _search(file: File, names: FileNames, is_meant: bool) -> tuple[list[str], list[_Candidate]]:
    """The first lines, and the columns that name images. The set may be a small part of a table."""
    with csv_rows.opened(file) as text:
        lines = filter(str.strip, text)
        top = list(itertools.islice(lines, csv_rows.PREAMBLE_ROWS))
        cells = [re.split(r"[\t;|,]", line) for line in top]
        is_wide = any(len(row) > _MOST_COLUMNS for row in cells)
        has_pictures = any(has_image_suffix(cell.strip('" \n')) for row in cells for cell in row)
        has_labels = any(heading(cell) in LABEL_HEADS for row in cells[:5] for cell in row[:20])
        is_meant = (is_meant or has_labels) and not is_wide
        while True:
            block = list(itertools.islice(lines, _SAMPLED_ROWS))
            found = list(_candidates(top + block, names, is_meant, is_wide))
            if any(each.merit[0] or each.merit[1] > 1 for each in found):
                return top, found
            if len(block) < _SAMPLED_ROWS or not (is_meant or has_pictures):
                return top, found


def _candidates(
    lines: list[str], names: FileNames, is_meant: bool, is_wide: bool
) -> Iterator[_Candidate]:
    for delimiter in csv_rows.DELIMITERS:
        rows = [row.cells[: 2 if is_wide else None] for row in csv_rows.parse(lines, delimiter)]
        for column, cells in enumerate(itertools.zip_longest(*rows, fillvalue="")):
            matches = [names.find(cell) for cell in cells]
            naming = [cell for cell, match in zip(cells, matches, strict=True) if match.images]
            if not naming:
                continue
            head = max(
                FILE_HEADS.get(heading(cell), 0) for cell in cells[: cells.index(naming[0]) + 1]
            )
            # Files may happen to be called by any table's numbers, or by its classes.
            is_loose = all(cell.strip().isdecimal() for cell in naming)
            is_repeated = 2 * len(set(naming)) < len(naming)
            has_suffix = any(map(has_image_suffix, naming))
            if (is_loose and not (is_meant or head > is_wide)) or (is_repeated and not has_suffix):
                continue
            closeness = max(match.closeness for match in matches)
            merit = (has_suffix, len(set(naming)), closeness, head, delimiter != " ")
            yield _Candidate(merit, delimiter, column, [match.images for match in matches])
