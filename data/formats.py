"""Decides which of a user's files are the data, and which reader serves them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from data import roles
from data.errors import DataError, some
from data.named import affnist
from data.readers import csv_table, files, folder, idx, npy, tfrecords
from data.readers.files import File
from data.source import Contents, Request


class FileReader(Protocol):
    def matches(self, path: Path) -> bool:
        """Whether a file's name says that it is in this format."""

    def read(self, path: Path, request: Request) -> Contents:
        """Reads such a file, or a folder that holds some."""


# The formats that hold many images in a file, by priority. A new one is one entry here.
FORMATS: tuple[FileReader, ...] = (idx, tfrecords, affnist, npy, csv_table)

_ALWAYS_DATA = (idx, tfrecords)  # The others may also be notes or features beside pictures.
_KNOWN = "images, a .zip of images, .npy, .npz, .csv, IDX, .tfrecords or affNIST's .mat"
_SMALLEST_SIDE = 8  # A table with fewer numbers in a row, beside pictures, describes them.


def read_path(path: Path, request: Request) -> Contents:
    """Reads a user's file or folder in whichever format it has."""
    if path.is_dir():
        return _read_folder(path, request)
    reader = next((reader for reader in FORMATS if reader.matches(path)), None)
    is_archive = path.suffix.lower() == ".zip"
    if not (reader or is_archive or folder.matches(path)):
        raise DataError(
            f"{path} is of no known type. Give --dataset {_KNOWN}; unpack other archives first."
        )
    if not path.stat().st_size:
        raise DataError(f"{path} is empty. Save or copy it again.")
    if reader:
        return reader.read(path, request)
    found = files.below(path) if is_archive else [File.at(path)]
    if not any(map(folder.matches, found)) or (is_archive and _has_other_data(found)):
        raise DataError(
            f"{path} holds other data than image files. Unpack it, and give its folder."
        )
    return folder.read(path, found, request)


def _has_other_data(found: Sequence[File]) -> bool:
    """Whether an archive's pictures are only previews, beside larger files of another format."""
    pictures = [file for file in found if folder.matches(file)]
    others = [file for file in found if any(r.matches(Path(file.name)) for r in FORMATS)]
    weights = [sum(file.size_and_time()[0] for file in each) for each in (pictures, others)]
    is_split = any(roles.role_of(file.parts[-1].partition(".")[0]) for file in others)
    return len(pictures) < 10 and is_split and weights[1] > 2 * weights[0]


def _read_folder(path: Path, request: Request) -> Contents:
    entries = files.data_files(path)
    readers = [reader for reader in FORMATS if any(map(reader.matches, entries))]
    if readers and readers[0] in _ALWAYS_DATA:
        return readers[0].read(path, request)
    found = files.below(path)  # Only pictures are looked for in subfolders.
    pictures = [file.name for file in found if folder.matches(file)]
    if not pictures:
        if not readers:
            raise DataError(f"{path} holds no data. Give --dataset a folder with {_KNOWN}.")
        return readers[0].read(path, request)
    like = request.like
    is_known = like.is_format_1 or (like.place == str(path) and like.labels == "folders")
    if not is_known and request.said.labels != "folders":
        for reader in readers:
            if contents := _outweighing(path, reader, entries, len(pictures), request):
                note = f"Skipped, as the data is in other files: {some(pictures)}."
                return dataclasses.replace(contents, notes=(note, *contents.notes))
    return folder.read(path, found, request)


def _outweighing(
    path: Path, reader: FileReader, entries: Sequence[Path], pictures: int, request: Request
) -> Contents | None:
    """The set that a reader finds beside some pictures, if it has more images than they are."""
    own = [entry for entry in entries if reader.matches(entry)]
    if reader is csv_table and not any(map(csv_table.is_wide, own)):
        return None
    try:
        contents = reader.read(path, request)
    except DataError:
        # Files that are named as splits are meant as data, and a preview must not stand in.
        if any(roles.role_of(entry.name.partition(".")[0]) for entry in own) and pictures < 20:
            raise
        return None
    count = sum(map(len, contents.splits.values()))
    side = min(next(iter(contents.splits.values())).image_shape[:2])
    if count <= pictures or side < _SMALLEST_SIDE:
        return None
    if count <= 2 * pictures and pictures > 10:
        raise DataError(
            f"{path} has {pictures:,} image files, and {count:,} images in "
            f"{some([entry.name for entry in own])}. Give --dataset that file or the pictures' own "
            "folder, or move one of them away."
        )
    return contents
