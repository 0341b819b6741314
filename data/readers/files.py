"""Listing folders as people really have them, and telling splits apart by file name."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from data.errors import DataError

_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}

# A folder that holds this file is a program's output, and no part of any data set around it.
OUTPUT_MARKER = ".not-data"


def is_clutter(name: str) -> bool:
    """Whether it is hidden, or something that a file manager leaves."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def visible(folder: Path) -> list[Path]:
    """A folder's entries, in order, without the clutter."""
    entries = (entry for entry in folder.iterdir() if not is_clutter(entry.name))
    return sorted(entries, key=lambda entry: unicodedata.normalize("NFC", entry.name))


def walk(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every visible file below a folder. Links are followed, except in circles."""
    real = folder.resolve()
    if real in ancestors:
        return
    for entry in visible(folder):
        if not entry.is_dir():
            yield entry
        elif not (entry / OUTPUT_MARKER).exists():
            yield from walk(entry, ancestors | {real})


def assign_roles(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Picks the name for "all", or those for "train" and "test", among a folder's files."""
    names = sorted(names)
    if len(names) == 1:
        return {"all": names[0]}
    train = [name for name in names if re.search("train", name, re.IGNORECASE)]
    test = [name for name in names if re.search("test|t10k", name, re.IGNORECASE)]
    if len(train) == len(test) == 1 and train != test:
        return {"train": train[0], "test": test[0]}
    raise DataError(
        f"{folder} is ambiguous: it holds {some(names)}. Give --dataset one file, or a folder "
        "with one set named *train* and one named *test*."
    )


def unused_note(names: Iterable[str], used: Iterable[str]) -> tuple[str, ...]:
    unused = sorted(set(names) - set(used))
    return (f"Not used: {some(unused)}.",) if unused else ()


def some(names: Sequence[str], limit: int = 4) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
