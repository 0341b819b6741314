"""Finds the images and the labels of each split among named arrays."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data import labels, roles
from data.errors import DataError, some, unused_note
from data.readers.arrays import Arrays
from data.readers.label_names import (
    IMAGE_WORDS,
    LABEL_WORDS,
    are_twins,
    is_never_classes,
    sounds_like_classes,
)
from data.reading import Reading
from data.source import Request

# The names that settle it for each role, by priority.
_USUAL = {
    role: (f"x_{role}", f"{role}_x", f"{role}_images", f"images_{role}", role)
    for role in ("train", "test")
} | {"all": ("images", "image", "x", "data")}


class Entry(NamedTuple):
    file: Path
    name: str  # For messages.
    load: Callable[[], np.ndarray]


class Choice(NamedTuple):
    parts: dict[str, Arrays]
    reading: Reading
    notes: tuple[str, ...]


def choose(
    path: Path, entries: Mapping[str, Entry], request: Request, is_test: bool = False
) -> Choice:
    """`entries` has the arrays by their names, in lower case."""
    chosen = _images(path, entries, request)
    parts, used, column = {}, set(chosen.values()), None
    notes: tuple[str, ...] = ()
    for role, key in chosen.items():
        images, others = entries[key], {k: e for k, e in entries.items() if k not in used}
        may_lack = is_test or role not in ("train", "all")
        found = (
            _labels(path, key, images, others, request, may_lack) if request.wants_labels else None
        )
        parts[role] = Arrays(
            images.load(),
            entries[found].load() if found else None,
            images.file,
            images.name,
            entries[found].name if found else "",
        )
        if found:
            used.add(found)
            column = column or found
            notes += (f"The labels are those of {found}.",) * (not are_twins(key, found))
    reading = Reading(splits=roles.as_stored(chosen), label_column=column)
    return Choice(parts, reading, (*notes, *unused_note(entries, used)))


def _images(path: Path, entries: Mapping[str, Entry], request: Request) -> dict[str, str]:
    """By their usual names or, failing that, by their shapes."""
    said, like = request.said.splits, request.like.splits
    if said or (like and all(names[0] in entries for names in like.values()) and len(like) > 1):
        lowered = {
            role: [name.lower() for name in names] for role, names in (said or like or {}).items()
        }
        return roles.of_files(path, entries, Request(said=Reading(splits=lowered)))
    usual = {
        role: key
        for role, keys in _USUAL.items()
        if (key := next((key for key in keys if key in entries), None))
    }
    if "train" in usual and "test" in usual and said is None:
        return {role: usual[role] for role in ("train", "test")}
    if len(usual) == 1 or len(entries) == 1:
        return {"all": next(iter(usual.values() or entries))}
    unlike_labels = [key for key in entries if LABEL_WORDS.isdisjoint(roles.words(key))]
    shaped = [key for key in unlike_labels if _could_be_images(key, entries[key])]
    if not shaped:
        raise DataError(
            f"{path} holds {some(sorted(entries)) or 'no arrays'}, and none of it looks like "
            "images. Save them as [images, height, width, channels], under the name images."
        )
    return roles.of_files(path, shaped, request)


def _loaded(entry: Entry) -> np.ndarray:
    """An array that cannot be read is no candidate, unless its name has made it one."""
    with contextlib.suppress(DataError):
        return entry.load()
    return np.zeros(0)


def _could_be_images(key: str, entry: Entry) -> bool:
    if not IMAGE_WORDS.isdisjoint(roles.words(key)):
        return entry.load().ndim > 1
    array = _loaded(entry)
    return array.ndim > 2 or (
        array.ndim == 2 and array.shape[1] > 1 and not labels.is_one_hot(array)
    )


def _labels(
    path: Path,
    key: str,
    images: Entry,
    others: Mapping[str, Entry],
    request: Request,
    may_lack: bool,
) -> str | None:
    """The array that is named for these images, or else the only one that could be classes."""
    role = roles.role_of(key)
    own = [name for name in others if roles.role_of(name) == role or not role]
    said, like = request.said.label_column, request.like.label_column
    if wish := said or like:
        alike = [name for name in own if roles.remainder(name) == roles.remainder(wish)]
        if alike:
            return wish.lower() if wish.lower() in alike else alike[0]
        if said and own and not may_lack and request.said.labels in (None, "auto"):
            listed = some(sorted(others), 12)
            raise DataError(f"{path} has no array {said} for --label_column. It has {listed}.")
    twins = [name for name in others if are_twins(key, name) and _is_filled(others[name])]
    if twins:  # Beside y, `classes` holds the names of the classes.
        return min(twins, key=lambda name: ("classes" in name, "label" not in name, -len(name)))
    shape = images.load().shape
    fitting = [name for name in own if _could_be_classes(name, _loaded(others[name]), shape)]
    named = [name for name in fitting if sounds_like_classes(name)]
    if len(named or fitting) > 1 or (fitting and not named and not fitting[0].startswith("arr_")):
        raise DataError(
            f"It is not clear whether {path} has labels in {some(named or fitting, 12)}. "
            f"Choose with --label_column={(named or fitting)[0]}, or give --labels=none."
        )
    return next(iter(named or fitting), None)


def _is_filled(entry: Entry) -> bool:
    return entry.load().size > 0


def _could_be_classes(name: str, array: np.ndarray, image_shape: tuple[int, ...]) -> bool:
    if is_never_classes(name):
        return False
    if array.ndim == 2 and 1 in array.shape:
        array = array.ravel()
    if array.ndim not in (1, 2) or len(array) not in (image_shape[0], image_shape[-1]):
        return False
    if array.ndim == 2:
        return labels.is_one_hot(array)
    if array.dtype.kind == "f" and (array[np.isfinite(array)] % 1).any():
        return False
    return sounds_like_classes(name) or 1 < len(np.unique(array)) < len(array)
