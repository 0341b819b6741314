"""Files on any file system that TensorFlow reads, written whole or not at all.

Local ones do not need TensorFlow, so that a command without a model starts at once.
"""

import contextlib
import csv
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from data.errors import reason
from data.readers.files import OUTPUT_MARKER
from experiments.cli.errors import UserError

PARTIAL_PREFIX = ".partial-"


def errors(*others: type[Exception]) -> tuple[type[Exception], ...]:
    """What an operation on a file may raise, and any `others`."""
    tensorflow = sys.modules.get("tensorflow")
    return (OSError, *([tensorflow.errors.OpError] if tensorflow else []), *others)


def _gfile() -> Any:
    import tensorflow as tf

    return tf.io.gfile


def normalise(path: str) -> str:
    if not path:
        raise UserError("A path is empty. Give one, or leave the flag out.")
    if re.search("[\ud800-\udfff]", path):
        raise UserError(f"TensorFlow cannot open {path!r}, whose name is not UTF-8. Rename it.")
    return os.path.expanduser(path.removeprefix("file://")).rstrip("/") or "/"


def is_local(path: str) -> bool:
    return "://" not in path


def join(*parts: str) -> str:
    return os.path.join(*parts) if is_local(parts[0]) else _gfile().join(*parts)


def exists(path: str) -> bool:
    return os.path.exists(path) if is_local(path) else _gfile().exists(path)


def is_folder(path: str) -> bool:
    return os.path.isdir(path) if is_local(path) else _gfile().isdir(path)


def size(path: str) -> int:
    return os.path.getsize(path) if is_local(path) else _gfile().stat(path).length


def names_in(folder: str) -> list[str]:
    if not is_folder(folder):
        return []
    names = os.listdir(folder) if is_local(folder) else _gfile().listdir(folder)
    return sorted(name.rstrip("/") for name in names)


def remove(path: str) -> None:
    import tensorflow as tf

    with contextlib.suppress(tf.errors.NotFoundError):
        (tf.io.gfile.rmtree if is_folder(path) else tf.io.gfile.remove)(path)


@contextlib.contextmanager
def blame_disk(path: str) -> Iterator[None]:
    try:
        yield
    except errors() as error:
        raise UserError(
            f"Cannot write {path} ({reason(error)}). What was there is unharmed. "
            "Check the path, its permissions and for a full disk, and run the command again."
        ) from error


@contextlib.contextmanager
def writing(path: str) -> Iterator[str]:
    """Yields a local name to write to, which becomes `path` once the block succeeds."""
    folder, name = os.path.split(path)
    with blame_disk(path):
        if is_local(path):
            os.makedirs(folder or ".", exist_ok=True)
        near = (folder or ".") if is_local(path) else None
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=near) as staging:
            draft = os.path.join(staging, name)
            yield draft
            if is_local(path):
                with open(draft, "rb+") as file:
                    os.fsync(file.fileno())
                os.replace(draft, path)
            else:
                gfile = _gfile()
                gfile.makedirs(folder)
                upload = join(folder, PARTIAL_PREFIX + name)
                gfile.copy(draft, upload, overwrite=True)
                gfile.rename(upload, path, overwrite=True)


@contextlib.contextmanager
def local_copy(path: str) -> Iterator[str]:
    """Yields a local name for the file, for libraries that read nothing else."""
    if is_local(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = os.path.join(folder, os.path.basename(path))
        _gfile().copy(path, copy)
        yield copy


def claim_folder(folder: str) -> None:
    """Marks a new folder of ours, so that its pictures never join a data set around it."""
    if all(name.startswith(".") for name in names_in(folder)):
        write_text(join(folder, OUTPUT_MARKER), "")


def read_bytes(path: str) -> bytes:
    with (open if is_local(path) else _gfile().GFile)(path, "rb") as file:
        return file.read()


def read_json(path: str) -> Any:
    try:
        return json.loads(read_bytes(path))
    except errors(ValueError) as error:
        raise UserError(f"Cannot read {path} ({reason(error)}). Restore it from a copy.") from error


def write_text(path: str, text: str) -> None:
    with writing(path) as draft:
        Path(draft).write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: str, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_csv(
    path: str, rows: Iterable[Sequence[Any]], delimiter: str = ",", encoding: str = "utf-8"
) -> None:
    """Writes text so that a spreadsheet does not take it for a formula."""

    def as_text(cell: Any) -> Any:
        return (
            f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell
        )

    with (
        writing(path) as draft,
        open(draft, "w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([as_text(cell) for cell in row] for row in rows)
