"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import contextlib
import dataclasses
import functools
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from data import limits, roles
from data.errors import DataError, reason, unused_note
from data.readers import array_names, arrays, files
from data.readers.array_names import Entry
from data.readers.label_names import are_twins
from data.readers.spool import blocks_of, spooled
from data.reading import Reading
from data.source import Contents, Request

_PICKLED = "Python objects"  # As NumPy's own refusal says.
_DAMAGE = (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


def matches(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def read(path: Path, request: Request) -> Contents:
    """Reads an .npz, an .npy with any labels beside it, or a folder of either."""
    if path.is_dir():
        found = [entry for entry in files.data_files(path) if matches(entry)]
        if any(entry.suffix.lower() == ".npz" for entry in found):
            return _read_archives(path, found, request)
        entries = {entry.stem.lower(): _file_entry(entry) for entry in found}
    elif path.suffix.lower() == ".npz":
        entries = _archive_entries(path)
    else:
        entries = _with_labels_beside(path, request)
    choice = array_names.choose(path, entries, request)
    return arrays.to_contents(path, choice.parts, request, choice.reading, choice.notes)


def _read_archives(folder: Path, found: list[Path], request: Request) -> Contents:
    """A folder such as train.npz and test.npz."""
    names = [entry.name for entry in found]
    if len(names) == 1:
        return read(found[0], request)
    if any(are_twins(one.stem, other.stem) for one in found for other in found):
        # As KMNIST has its images and its labels, each in an archive of its own.
        held = {
            path.stem.lower(): [*_archive_entries(path).values()]
            if path.suffix.lower() == ".npz"
            else [_file_entry(path)]
            for path in found
        }
        if all(len(each) == 1 for each in held.values()):
            choice = array_names.choose(
                folder, {stem: each[0] for stem, each in held.items()}, request
            )
            return arrays.to_contents(folder, choice.parts, request, choice.reading, choice.notes)
    chosen = roles.of_files(folder, names, request)
    within = dataclasses.replace(
        request, said=request.said.updated(splits=None), like=request.like.updated(splits=None)
    )
    parts, notes, column = {}, unused_note(names, chosen.values()), None
    for role, name in chosen.items():
        path = folder / name
        is_archive = path.suffix.lower() == ".npz"
        entries = _archive_entries(path) if is_archive else _with_labels_beside(path, within)
        choice = array_names.choose(path, entries, within, is_test=role not in ("train", "all"))
        parts[role] = choice.parts.get(role) or next(iter(choice.parts.values()))
        notes += choice.notes
        column = column or choice.reading.label_column
    reading = Reading(splits=roles.as_stored(chosen), label_column=column)
    return arrays.to_contents(folder, parts, request, reading, notes)


def _with_labels_beside(images: Path, request: Request) -> dict[str, Entry]:
    """One file, and any whose name differs only in saying labels, as y_2.npy beside x_2.npy."""
    entries = {"images": _file_entry(images)}
    for entry in files.data_files(images.parent):
        is_named = (
            entry.stem.lower()
            == (request.said.label_column or request.like.label_column or "").lower()
        )
        is_other = entry.suffix.lower() == ".npy" and entry != images
        if is_other and (is_named or are_twins(images.stem, entry.stem)):
            entries[entry.stem.lower()] = _file_entry(entry)
    return entries


def _file_entry(path: Path) -> Entry:
    def load() -> np.ndarray:
        with _naming_damage(str(path)):
            return np.lib.format.open_memmap(path, mode="r")

    return Entry(path, str(path), load)


def _archive_entries(path: Path) -> dict[str, Entry]:
    with _naming_damage(str(path)), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    entries = {}
    for member in members:
        key = member.filename.removesuffix(".npy")
        name = f"{path} ({key})"
        load = functools.cache(functools.partial(_unpack, path, member, name))
        entries[key.lower()] = Entry(path, name, load)
    return entries


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An array's shape, whether it is in Fortran's order, and its type."""
    npy = np.lib.format
    is_first = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)


def _unpack(path: Path, member: zipfile.ZipInfo, name: str) -> np.ndarray:
    """NumPy maps only whole files, so a member's bytes are found and shaped here."""
    with _naming_damage(name), zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        shape, fortran_order, dtype = read_header(stream)
        if dtype.hasobject:
            raise ValueError(_PICKLED)
        if member.compress_type != zipfile.ZIP_STORED or member.file_size <= limits.IN_MEMORY_BYTES:
            content = spooled(blocks_of(stream))
        else:  # It follows a 30-byte header that ends with the lengths of two more fields.
            whole = np.memmap(path, mode="r")[member.header_offset :]
            start = 30 + sum(struct.unpack("<2H", whole[26:30].tobytes()))
            content = whole[start + stream.tell() : start + member.file_size]
        return content.view(dtype).reshape(shape, order="F" if fortran_order else "C")


@contextlib.contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except _DAMAGE as error:
        if _PICKLED in str(error):
            raise DataError(
                f"{name} holds pickled Python objects, which are never loaded. Save plain arrays: "
                "labels.astype(str) for text, and a folder of files for images of mixed sizes."
            ) from error
        raise DataError(
            f"{name} is damaged, cut off or not a NumPy file ({reason(error)}). "
            "Save it again with numpy.save or numpy.savez."
        ) from error
