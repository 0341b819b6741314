"""Decides which of a user's files are the data, and which reader serves them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from data.errors import DataError, some
from data.named import affnist
from data.readers import csv_table, files, folder, idx, image_counts, npy, tfrecords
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
# Pictures in several folders are a set of their own, unless other files hold this many times more.
_FAR_MORE = 10


def read_path(path: Path, request: Request) -> Contents:
    """Reads a user's file or folder in whichever format it has."""
    if path.is_dir():
        return _read_tree(path, request)
    reader = next((reader for reader in FORMATS if reader.matches(path)), None)
    if not (reader or path.suffix.lower() == ".zip" or folder.matches(path)):
        raise DataError(
            f"{path} is of no known type. Give --dataset {_KNOWN}; unpack other archives first."
        )
    if not path.stat().st_size:
        raise DataError(f"{path} is empty. Save or copy it again.")
    if reader:
        return reader.read(path, request)
    return (
        folder.read(path, [File.at(path)], request)
        if folder.matches(path)
        else _read_tree(path, request)
    )


def _read_tree(root: Path, request: Request) -> Contents:
    """A folder, or an archive. Only pictures are read from subfolders or from an archive."""
    entries = files.data_files(root) if root.is_dir() else []
    readers = [reader for reader in FORMATS if any(map(reader.matches, entries))]
    if readers and readers[0] in _ALWAYS_DATA:
        return readers[0].read(root, request)
    found = files.below(root)
    pictures = [file for file in found if folder.matches(file)]
    rest = ((file, Path(file.parts[-1])) for file in found if not folder.matches(file))
    others = [file for file, name in rest if any(reader.matches(name) for reader in FORMATS)]
    if pictures:
        like = request.like
        is_known = like.is_format_1 or (like.place == str(root) and like.labels == "folders")
        is_said = request.said.labels == "folders"
        others = [] if is_known or is_said else _outweighing(root, pictures, others)
        if not others:
            return folder.read(root, found, request)
    at_hand = [root / file.name for file in others if not file.parts[1:] and not file.packed]
    reader = next((reader for reader in FORMATS if any(map(reader.matches, at_hand))), None)
    if reader is None:
        cure = "Give --dataset their own folder" if root.is_dir() else "Unpack it"
        raise DataError(
            f"The data of {root} seems to be in {some([file.name for file in others])}. {cure}."
            if others
            else f"{root} holds no data. Give --dataset a folder with {_KNOWN}."
        )
    contents = reader.read(root, request)
    skipped = [f"Skipped, as the data is in other files: {some([p.name for p in pictures])}."]
    return dataclasses.replace(contents, notes=(*skipped * bool(pictures), *contents.notes))


def _outweighing(root: Path, pictures: Sequence[File], others: Sequence[File]) -> list[File]:
    """The files that hold more images than there are pictures, which are then only previews."""
    counts = {file: count for file in others if (count := image_counts.count(file))}
    # A file with a row for each picture holds their features.
    counts = {file: count for file, count in counts.items() if count != len(pictures) or count < 5}
    total, in_folders = sum(counts.values()), len({file.parts[:-1] for file in pictures}) > 1
    if total <= len(pictures) * (_FAR_MORE if in_folders else 1):
        return []
    if total <= _FAR_MORE * len(pictures) and len(pictures) > _FAR_MORE:
        raise DataError(
            f"{root} has {len(pictures):,} image files, and about {total:,} images in "
            f"{some([file.name for file in counts])}. Give --dataset that file or the pictures' "
            "own folder, or move one of them away."
        )
    return list(counts)
