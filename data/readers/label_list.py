"""A table that gives an array its labels, with a row for each image."""

import itertools
from pathlib import Path

from data import labels
from data.errors import DataError
from data.readers import csv_rows, files, network
from data.readers.csv_columns import LABEL_HEADS, chosen_column, heading
from data.readers.files import File
from data.readers.label_names import are_twins, is_never_classes, sounds_like_classes
from data.source import Request


def given(dataset: Path, request: Request) -> Path | None:
    """The table that the user names, or the run's if this is the run's set."""
    name = request.said.labels
    if name is None and request.like.place == str(dataset):
        name = request.like.labels
    if name is None or name in ("auto", "folders", "none"):
        return None
    for path in (network.local_path(name, "--labels"), dataset / name, dataset.parent / name):
        if files.is_there(path) and path.is_file():
            return path
    raise DataError(f"{name} is not there. Give --labels none or the path of a table.")


def beside(images: Path) -> Path | None:
    """Such as labels.csv, beside images.npy."""
    tables = (each for each in files.data_files(images.parent) if csv_rows.matches(each.name))
    return next((each for each in tables if are_twins(images.stem, each.stem)), None)


def read(path: Path, count: int, request: Request) -> tuple[str, list[str]]:
    """The column's name, and its labels: in the order of any column that numbers the images."""
    heads, columns = _columns(path, count)
    places = [{str(place) for place in range(first, first + count)} for first in (0, 1)]
    counters = [
        at
        for at, column in enumerate(columns)
        if set(column) in places and (columns[1:] or is_never_classes(heads[at]))
    ]
    headed = [at for at, head in enumerate(heads) if heading(head) in LABEL_HEADS]
    others = headed or [at for at in range(len(columns)) if at not in counters]
    said = request.said.label_column
    column = chosen_column(said or request.like.label_column, heads)
    if column is None and (said or len(others) != 1):
        raise DataError(
            f"It is not clear which column of {path} has the labels. Head it 'label', or give "
            "--label_column its heading or its number."
        )
    column = others[0] if column is None else column
    texts = labels.in_column(columns[column])
    if counter := next((columns[at] for at in counters if at != column), None):
        texts = [text for _, text in sorted(zip(map(int, counter), texts, strict=True))]
    return heads[column].strip() or str(column + 1), texts


def _columns(path: Path, count: int) -> tuple[list[str], list[tuple[str, ...]]]:
    """The headings and the `count` cells of each column."""
    with csv_rows.opened(File.at(path)) as text:
        lines = text.readlines()
        delimiter = max(csv_rows.DELIMITERS[:-1], key=lambda mark: sum(mark in x for x in lines))
        rows = list(csv_rows.parse(lines, delimiter))
    top = rows[: csv_rows.PREAMBLE_ROWS]
    start = next((at + 1 for at, row in enumerate(top) if _is_header(row.cells, rows[at + 1 :])), 0)
    header, body = rows[start - 1].cells if start else [], [row.cells for row in rows[start:]]
    if len(body) < count and all(len(cells) == 1 for cells in body):
        # In a single column, an empty line is an image that has no label.
        first, by_line = rows[start - 1].line + 1 if start else 1, dict(rows[start:])
        if len(lines) + 1 - first == count:
            body = [by_line.get(line, [""]) for line in range(first, first + count)]
    if len(body) != count:
        raise DataError(
            f"{path} has {len(body):,} rows for {count:,} images. Give it a header with 'label' "
            "and a row for each image, or give --labels=none."
        )
    heads, *rest = zip(*itertools.zip_longest(header, *body, fillvalue=""), strict=True)
    return list(heads), list(zip(*rest, strict=True))


def _is_header(cells: list[str], below: list[csv_rows.Row]) -> bool:
    """Whether it has a heading for labels that is not itself one, or starts as pandas does."""
    if cells == ["", "0"]:
        return True
    names = [cell for cell in cells if sounds_like_classes(cell) or heading(cell) == "id"]
    is_as_wide = bool(below) and len(cells) >= len(below[0].cells)
    return bool(names) and is_as_wide and not any(names[0] in row.cells for row in below)
