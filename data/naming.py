"""A name for every image, and a table that labels images by those names and by nothing else."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data import labels
from data.errors import DataError, some
from data.readers import csv_rows, label_table
from data.readers.file_names import FileNames, has_image_suffix, printable
from data.readers.files import File
from data.reading import ROLES, Reading
from data.source import Request
from data.split import Split

_PLACE = re.compile(rf"({'|'.join((*ROLES, 'all'))})#\d+")


class Listed(NamedTuple):
    texts: np.ndarray  # [N], which are empty where there is no label.
    columns: list[str]
    notes: tuple[str, ...]


def names_of(splits: Mapping[str, Split]) -> dict[str, list[str]]:
    """Each image's file name, or else its split and its place from 0, as in train#17."""
    return {
        role: list(map(printable, split.names or (f"{role}#{n}" for n in range(len(split)))))
        for role, split in splits.items()
    }


def texts_of(indices: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    return np.array([*class_names, ""], object)[indices]  # The last is that of NO_LABEL.


def kind_of_table(path: str | None) -> str | None:
    """Whether the first rows name "files" or "places". None if neither, or if it is no file."""
    if path is None or not os.path.isfile(path := os.path.expanduser(path)):
        return None
    with csv_rows.opened(File.at(Path(path))) as text:
        cells = re.split(r'[\s",;|]+', "".join(itertools.islice(text, csv_rows.PREAMBLE_ROWS)))
    if any(map(has_image_suffix, cells)):
        return "files"
    return "places" if any(map(_PLACE.fullmatch, cells)) else None


def read(said: Reading, names: Mapping[str, Sequence[str]]) -> Listed:
    """The labels that the table `said.labels` gives to each split's images in turn."""
    images: list[File] = []
    members = {}
    for role, own in names.items():
        members[role] = range(len(images), len(images) + len(own))
        images += [File(tuple(name.split("/")), name) for name in own]
    file, request = File.at(Path(str(said.labels)).expanduser()), Request(said=said)
    table = label_table.read(file, FileNames(images, members), request, is_given=True)
    texts = [table.labels.get(index, "") for index in range(len(images))]
    classes = labels.number_classes({"all": texts}, request, file.path)
    if classes.names is None or (indices := classes.indices["all"]) is None:
        raise DataError(
            f"{file.path} has no labels. Add some, or give --label_column one of "
            f"{some(table.columns, 12)}."
        )
    origin = f"The labels are those of {file.name}, column {table.label_column}."
    notes = (origin, *table.notes, *classes.notes)
    return Listed(texts_of(indices, classes.names), table.columns, notes)
