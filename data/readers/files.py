"""Lists the files of a folder or a zip archive, as people really have them."""

import contextlib
import dataclasses
import errno
import os
import time
import unicodedata
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from data.errors import DataError, reason

_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}

# A folder that holds this file is a program's output, and no part of any data set around it.
OUTPUT_MARKER = ".not-data"
# Nor is a file that has a record, under its own name, in this folder beside it.
OUTPUT_RECORDS = ".sparsecaps"

Parts = tuple[str, ...]  # A path below the set's folder.


@dataclasses.dataclass(frozen=True, slots=True)
class File:
    """A file of a set. `path` names it in messages, and opens it unless it is in an archive."""

    parts: Parts
    path: str
    packed: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None

    @classmethod
    def at(cls, path: Path) -> "File":
        return cls((_composed(path.name),), str(path))

    @property
    def name(self) -> str:
        return "/".join(self.parts)

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.parts[-1])[1].lower()

    def open(self) -> IO[bytes]:
        return self.packed[0].open(self.packed[1]) if self.packed else open(self.path, "rb")

    def size_and_time(self) -> tuple[int, int]:
        if self.packed:
            member = self.packed[1]
            return member.file_size, int(time.mktime((*member.date_time, 0, 0, -1)))
        stat = os.stat(self.path)
        return stat.st_size, int(stat.st_mtime)


def is_clutter(name: str) -> bool:
    """Whether it is hidden, or something that a file manager leaves."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def is_there(path: Path) -> bool:
    """Unlike `Path.exists`, this raises for a path that is forbidden or too long."""
    try:
        path.stat()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return False
        raise
    return True


def visible(folder: Path) -> list[Path]:
    """A folder's entries, in order, without the clutter."""
    entries = (entry for entry in folder.iterdir() if not is_clutter(entry.name))
    return sorted(entries, key=lambda entry: _composed(entry.name))


def data_files(folder: Path) -> list[Path]:
    """The files directly in a folder, in order, without clutter or our own output."""
    records = folder / OUTPUT_RECORDS
    found = (entry for entry in visible(folder) if is_there(entry) and entry.is_file())
    return [file for file in found if not (records / file.name).exists()]


def below(root: Path) -> list[File]:
    """Every file of a folder or an archive, in order of path, without clutter or our output."""
    found = list(_on_disk(str(root), (), frozenset()) if root.is_dir() else _in_archive(root))
    marked = {file.parts[:-1] for file in found if file.parts[-1] == OUTPUT_MARKER} - {()}
    recorded = {
        (*file.parts[:-2], file.parts[-1])
        for file in found
        if file.parts[-2:-1] == (OUTPUT_RECORDS,)
    }
    kept = (
        file
        for file in found
        if not any(map(is_clutter, file.parts))
        and file.parts not in recorded
        and not (marked and any(file.parts[:depth] in marked for depth in range(len(file.parts))))
    )
    return sorted(kept, key=lambda file: file.parts)


def _composed(name: str) -> str:
    """So that names and their order are the same from macOS as from elsewhere."""
    return unicodedata.normalize("NFC", name)


def _on_disk(folder: str, above: Parts, ancestors: frozenset[str]) -> Iterator[File]:
    """Links are followed, except in circles."""
    real = os.path.realpath(folder)
    if real in ancestors or (above and os.path.exists(os.path.join(folder, OUTPUT_MARKER))):
        return
    for entry in list(os.scandir(folder)):
        parts = (*above, _composed(entry.name))
        if not entry.is_dir():
            yield File(parts, entry.path)
        elif entry.name == OUTPUT_RECORDS or not is_clutter(entry.name):
            yield from _on_disk(entry.path, parts, ancestors | {real})


def _in_archive(path: Path) -> Iterator[File]:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise DataError(
            f"{path} is damaged or cut off ({reason(error)}). Copy or download it again."
        ) from error
    with contextlib.suppress(UnicodeError):  # macOS writes UTF-8 names without saying so.
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
    for member in archive.infolist():
        if member.flag_bits & 1:
            raise DataError(f"{path} has a password. Unpack it, and give --dataset the folder.")
        name = _composed(member.filename).replace("\\", "/")
        if not name.endswith("/"):
            parts = tuple(part for part in name.split("/") if part not in ("", "."))
            yield File(parts, f"{path}/{name}", (archive, member))
