"""Names for images that are no files, such as train#17, and tables that label them by those."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from data.readers import csv_rows, label_table
from data.readers.file_names import FileNames
from data.readers.files import File
from data.reading import ROLES, Reading
from data.source import Request
from data.split import Split

_NAME = re.compile(rf"(?<![^\s\",;|])({'|'.join((*ROLES, 'all'))})#\d+(?![^\s\",;|])")


def names_of(splits: Mapping[str, Split]) -> list[str]:
    """Of each image of each split in turn: its file's name, or else its place from 0."""
    return [
        name
        for role, split in splits.items()
        for name in split.names or [f"{role}#{index}" for index in range(len(split))]
    ]


def is_table(labels: str | None) -> bool:
    """Whether `labels` is the path of a table of such names."""
    if labels is None or not os.path.isfile(path := os.path.expanduser(labels)):
        return False
    with csv_rows.opened(File.at(Path(path))) as text:
        return any(map(_NAME.search, itertools.islice(text, csv_rows.PREAMBLE_ROWS)))


def read(said: Reading, names: Sequence[str]) -> label_table.Table:
    """The table `said.labels`, with its labels by index into `names`."""
    images = FileNames([File((name,), name) for name in names], {"all": range(len(names))})
    file = File.at(Path(str(said.labels)).expanduser())
    return label_table.read(file, images, Request(said=said.updated(splits={})), is_given=True)
