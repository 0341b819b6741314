"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import contextlib
import functools
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data import limits
from data.errors import DataError, reason
from data.readers import arrays, files
from data.readers.spool import blocks_of, spooled
from data.source import Contents

# For each split, the names that its images and its labels go by, in lower case.
_KEYS = {
    role: (
        (f"x_{role}", f"{role}_x", f"{role}_images", f"images_{role}", role),
        (f"y_{role}", f"{role}_y", f"{role}_labels", f"labels_{role}"),
    )
    for role in ("train", "test")
} | {"all": (("images", "image", "x", "data"), ("labels", "label", "y", "target", "targets"))}
_PICKLED = "Python objects"  # As NumPy's own refusal says.
_DAMAGE = (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


class _Entry(NamedTuple):
    file: Path
    name: str  # For messages.
    load: Callable[[], np.ndarray]


def matches(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def read(path: Path) -> Contents:
    """Reads an .npz, an .npy with any labels beside it, or a folder of either."""
    if path.is_dir():
        found = [entry for entry in files.visible(path) if matches(entry)]
        if any(entry.suffix.lower() == ".npz" for entry in found):
            return _read_archives(path, found)
        entries = {entry.stem.lower(): _file_entry(entry) for entry in found}
    elif path.suffix.lower() == ".npz":
        entries = _archive_entries(path)
    else:
        entries = {"images": _file_entry(path)}
        if labels := _labels_beside(path):
            entries["labels"] = _file_entry(labels)
    return arrays.to_contents(*_choose(path, entries))


def _read_archives(folder: Path, found: list[Path]) -> Contents:
    """A folder such as train.npz and test.npz."""
    names = [entry.name for entry in found]
    roles = files.assign_roles(folder, names)
    if "all" in roles:
        return read(found[0])
    parts, notes = {}, files.unused_note(names, roles.values())
    for role, name in roles.items():
        path = folder / name
        entries = _archive_entries(path) if path.suffix.lower() == ".npz" else None
        inner, inner_notes = _choose(path, entries or {"images": _file_entry(path)})
        parts[role] = inner.get(role) or inner["all"]
        notes += inner_notes
    return arrays.to_contents(parts, notes)


def _labels_beside(images: Path) -> Path | None:
    """labels.npy for images.npy, y_train.npy for x_train.npy, and the like."""
    stem = images.stem.lower()
    wanted = re.sub(r"(?<![a-z])x(?![a-z])", "y", stem.replace("images", "labels"))
    if wanted == stem:
        return None
    siblings = files.visible(images.parent)
    return next((entry for entry in siblings if entry.name.lower() == f"{wanted}.npy"), None)


def _choose(
    path: Path, entries: Mapping[str, _Entry]
) -> tuple[dict[str, arrays.Arrays], tuple[str, ...]]:
    """Finds each split's arrays by their names. Returns them, and a note of any left over."""
    keys: dict[str, tuple[str, str | None]] = {}
    for role, (image_keys, label_keys) in _KEYS.items():
        if images := next((key for key in image_keys if key in entries), None):
            keys[role] = (images, next((key for key in label_keys if key in entries), None))
    if "train" in keys and "test" in keys:
        keys.pop("all", None)
    elif len(keys) == 1:
        keys = {"all": next(iter(keys.values()))}
    elif len(entries) == 1:
        keys = {"all": (next(iter(entries)), None)}
    else:
        raise DataError(
            f"{path} holds {files.some(sorted(entries)) or 'no arrays'}, and it is not clear which "
            "are the images. Name them images and labels, or x_train, y_train, x_test and y_test."
        )
    parts = {
        role: arrays.Arrays(
            entries[images].load(),
            entries[labels].load() if labels else None,
            entries[images].file,
            entries[images].name,
            entries[labels].name if labels else "",
        )
        for role, (images, labels) in keys.items()
    }
    return parts, files.unused_note(entries, (key for pair in keys.values() for key in pair if key))


def _file_entry(path: Path) -> _Entry:
    def load() -> np.ndarray:
        with _naming_damage(str(path)):
            return np.lib.format.open_memmap(path, mode="r")

    return _Entry(path, str(path), load)


def _archive_entries(path: Path) -> dict[str, _Entry]:
    with _naming_damage(str(path)), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    entries = {}
    for member in members:
        key = member.filename.removesuffix(".npy")
        name = f"{path} ({key})"
        entries[key.lower()] = _Entry(path, name, functools.partial(_unpack, path, member, name))
    return entries


def _unpack(path: Path, member: zipfile.ZipInfo, name: str) -> np.ndarray:
    """NumPy maps only whole files, so a member's bytes are found and shaped here."""
    with _naming_damage(name), zipfile.ZipFile(path) as archive, archive.open(member) as stream:
        npy = np.lib.format
        is_first = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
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
