"""Finds the image that a table's cell names, with or without its folders and its extension."""

import collections
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from data.labels import loosely, spelled, unescaped
from data.readers import image_files
from data.readers.files import File, Parts


class Match(NamedTuple):
    """`closeness` is 3 for the very name, 2 for it spelled loosely, 1 for it in other folders."""

    images: Sequence[int]
    closeness: int


NO_MATCH = Match((), 0)


class FileNames:
    """An index of a set's images by every tail of their paths."""

    def __init__(self, images: Sequence[File], members: Mapping[str, Sequence[int]]) -> None:
        self.images = images
        self._role_of = {index: role for role, indices in members.items() for index in indices}
        self._roles = set(members)
        self._folders: dict[tuple, dict[str, list[int]]] = {}
        self._narrowed: list[Sequence[int]] = []  # Kept alive, since their ids are keys.
        self._whole = {printable(file.name): index for index, file in enumerate(images)}
        self._exact: dict[Parts, list[int]] = collections.defaultdict(list)
        self._loose: dict[Parts, list[int]] = collections.defaultdict(list)
        for index, file in enumerate(images):
            for tails, parts in ((self._exact, file.parts), (self._loose, _loosened(file.parts))):
                for start in range(len(parts)):
                    tails[parts[start:]].append(index)

    def whole(self, cell: str) -> int | None:
        """The image whose whole path this is, to the letter, as our own tables write it."""
        return self._whole.get(cell, self._whole.get(unescaped(cell)))

    def find(self, cell: str) -> Match:
        parts = tuple(part for part in re.split(r"[/\\]", spelled(cell)) if part not in ("", "."))
        if not parts:
            return NO_MATCH
        if parts in self._exact:
            return Match(self._exact[parts], 3)
        if (index := self.whole(cell)) is not None:
            return Match([index], 3)
        if unescaped(cell) != cell:
            return self.find(unescaped(cell))
        elsewhere = NO_MATCH
        for tails, own, closeness in ((self._exact, parts, 3), (self._loose, _loosened(parts), 2)):
            start = next((at for at in range(len(own)) if own[at:] in tails), None)
            if start is None:
                continue
            found = tails[own[start:]]
            # The cell may go on above the set's own folder, as an absolute path does.
            if start == 0 or len(self.images[found[0]].parts) == len(own) - start:
                return Match(found, closeness)
            elsewhere = elsewhere if elsewhere.images else Match(found, 1)
        return elsewhere

    def is_ending_of(self, cell: str, index: int) -> bool:
        """Whether a cell ends in an image's whole path, in any case and with either slash."""
        path = "/" + spelled(unescaped(cell)).replace("\\", "/")
        return path.casefold().endswith(f"/{self.images[index].name.casefold()}")

    def narrowed(
        self, namesakes: Sequence[int], cells: Sequence[str], home: Parts, role: str | None
    ) -> Sequence[int]:
        """Those in a row's split, in any folder that its cells name, and below the table's `home`.

        So a training row whose own file has gone does not label the test file of that name.
        """
        role = role if role in self._roles else None
        key = id(namesakes), role
        if key not in self._folders:  # Or a name that all the files share would be quadratic.
            self._narrowed.append(namesakes)
            by_folder = self._folders[key] = collections.defaultdict(list)
            for index in namesakes:
                if role in (None, self._role_of.get(index)):
                    for folder in {"/", *self.images[index].parts[:-1]}:
                        by_folder[folder].append(index)
        folders = self._folders[key]
        names = {name for name in map(spelled, cells) if name in folders}
        found = min((folders[name] for name in sorted(names)), key=len, default=folders["/"])
        found = [i for i in found if names.issubset(self.images[i].parts)] or found
        return [i for i in found if self.images[i].parts[: len(home)] == home] or found


def printable(name: str) -> str:
    """With an escape for each byte of a name that is not UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def has_image_suffix(cell: str) -> bool:
    return os.path.splitext(cell.strip())[1].lower() in image_files.SUFFIXES


def _loosened(parts: Parts) -> Parts:
    """Without case, extension, or the leading zeros that a spreadsheet drops."""
    name = os.path.splitext(parts[-1])[0] if has_image_suffix(parts[-1]) else parts[-1]
    return (*(part.casefold() for part in parts[:-1]), loosely(name))
