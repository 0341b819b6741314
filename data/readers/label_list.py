"""A table with a row for each image of an array, which gives their labels."""

from pathlib import Path

from data import labels
from data.errors import DataError
from data.readers import csv_rows, files, network
from data.readers.csv_columns import LABEL_HEADS, chosen_column, heading
from data.readers.files import File
from data.readers.name_twins import are_twins
from data.source import Request


def find(dataset: Path, images: Path, request: Request, is_wanted: bool) -> Path | None:
    """The table that the user names, or else one such as labels.csv beside images.npy."""
    name = request.said.labels
    if name is None and request.like.place == str(dataset):
        name = request.like.labels
    if name in (None, "auto", "folders", "none"):
        tables = (each for each in files.data_files(images.parent) if csv_rows.matches(each.name))
        twin = next((each for each in tables if are_twins(images.stem, each.stem)), None)
        return twin if is_wanted and request.wants_labels else None
    for path in (network.local_path(name, "--labels"), images.parent / name):
        if path.is_file():
            return path
    raise DataError(f"{name} is not there. Give --labels none or the path of a table.")


def read(path: Path, request: Request) -> tuple[str, list[str]]:
    """The column's name, and its labels: in the order of any column that numbers the images."""
    with csv_rows.opened(File.at(path)) as text:
        lines = text.readlines()
        marks = csv_rows.DELIMITERS[:-1]
        delimiter = max(marks, key=lambda mark: sum(mark in line for line in lines))
        rows = [row.cells for row in csv_rows.parse(lines, delimiter)]
    wish = request.said.label_column or request.like.label_column
    known = LABEL_HEADS | ({heading(wish)} if wish and not wish.isdecimal() else set())
    preamble = enumerate(rows[: csv_rows.PREAMBLE_ROWS])
    start = next((at + 1 for at, cells in preamble if not known.isdisjoint(map(heading, cells))), 0)
    width = max(map(len, rows[max(start - 1, 0) :]), default=0)
    heads = (rows[start - 1] if start else []) + [""] * width
    columns = list(
        zip(*(cells + [""] * (width - len(cells)) for cells in rows[start:]), strict=True)
    )

    places = {str(place) for place in range(len(rows) - start + 1)}
    counters = [
        at
        for at, column in enumerate(columns)
        if len(set(column)) == len(column) and places.issuperset(column) and width > 1
    ]
    headed = [at for at in range(width) if heading(heads[at]) in LABEL_HEADS]
    others = headed or [at for at in range(width) if at not in counters]
    column = chosen_column(wish, heads[:width])
    if column is None and (request.said.label_column or len(others) != 1):
        raise DataError(
            f"It is not clear which column of {path} has the labels. Head it 'label', or give "
            "--label_column its heading or its number."
        )
    column = others[0] if column is None else column
    texts = labels.in_column(columns[column])
    if counter := next((columns[at] for at in counters if at != column), None):
        texts = [text for _, text in sorted(zip(map(int, counter), texts, strict=True))]
    return heads[column].strip() or str(column + 1), texts
