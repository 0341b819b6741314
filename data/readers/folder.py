"""Folders of image files: flat, a folder for each class, or train/ and test/ above those."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from data import labels, limits
from data.errors import DataError
from data.fingerprints import digest_files
from data.pixels import Size
from data.readers import files, image_files
from data.source import Contents
from data.split import Shape, Split

_SPLIT_WORDS = {"train": "train(ing)?", "test": "test(ing)?", "val": "val(id(ation)?)?"}
# Among more folders than this, names like freight_train and test_tube are classes.
_MOST_SPLIT_FOLDERS = 4

_Relative = tuple[str, ...]  # A path below the data set's folder, as its parts.


def matches(path: Path) -> bool:
    return path.suffix.lower() in image_files.SUFFIXES


def read(path: Path) -> Contents:
    """Reads a folder of images, or a single image."""
    root, found = (path, list(files.walk(path))) if path.is_dir() else (path.parent, [path])
    paths = {_relative(root, file): file for file in found if matches(file)}
    notes = []
    if skipped := [file.name for file in found if not matches(file)]:
        notes.append(f"Skipped files that are not images of a known type: {files.some(skipped)}.")

    groups, depth = _group_by_split(root, sorted(paths), notes)
    classes = {role: _class_folders(root, group, depth) for role, group in groups.items()}
    if (seen := classes.get("train")) and (tested := classes["test"]):
        if unseen := sorted(set(tested) - set(seen)):
            notes.append(f"Some test folders are no training class: {files.some(unseen)}.")
        if set(unseen) == set(tested):  # Keras has unlabelled images put in test/unknown.
            classes["test"] = None
    indices, class_names = labels.index_classes(classes)
    sizes, channels = _survey([paths[name] for group in groups.values() for name in group])
    height, width = image_files.commonest(sizes)
    mixed_sizes = len(set(sizes)) > 1
    if mixed_sizes:
        notes.append(
            f"The images come in {len(set(sizes)):,} sizes. Training resizes them to the "
            f"commonest, {height}×{width}, unless --image_size says otherwise."
        )
    splits: dict[str, Split] = {
        role: _FileSplit(
            [paths[name] for name in group],
            (height, width, channels),
            indices[role],
            ["/".join(name) for name in group],
            mixed_sizes,
        )
        for role, group in groups.items()
    }
    return Contents(splits, class_names, notes=tuple(notes))


def _relative(root: Path, file: Path) -> _Relative:
    # Normalized, so that names and order are the same from macOS as from elsewhere.
    return tuple(unicodedata.normalize("NFC", part) for part in file.parts[len(root.parts) :])


def _group_by_split(
    root: Path, names: list[_Relative], notes: list[str]
) -> tuple[dict[str, list[_Relative]], int]:
    """Each split's files, and the depth at which class folders would be."""
    depth = _wrapping_depth(names)
    folders = {name[depth] for name in names if len(name) > depth + 1}
    roles = _split_folders(folders)
    if "train" not in roles or len(roles) < 2:
        if "train" not in roles and 1 < len(roles) == len(folders):
            raise DataError(f"{root} has no train folder. Give --dataset one of its folders.")
        return {"all": names}, depth
    notes.extend(files.unused_note((name[depth] for name in names), roles.values()))
    if "test" not in roles:
        roles["test"] = roles.pop("val")
        notes.append(f"The folder {roles['test']} serves as the test split.")
    elif "val" in roles:
        notes.append(
            f"The folder {roles['val']} is encoded and never scored. If it has labels, it is not "
            "trained on either."
        )
    groups = {
        role: [name for name in names if name[depth] == folder] for role, folder in roles.items()
    }
    return groups, depth + 1


def _split_folders(folders: Collection[str]) -> dict[str, str]:
    """The folder of each split: train, or, among a few folders, training_set or seg_train."""
    roles = {}
    for role, word in _SPLIT_WORDS.items():
        found = [name for name in folders if re.fullmatch(word, name.lower())]
        if not found and len(folders) <= _MOST_SPLIT_FOLDERS:
            among_others = rf"(?<![a-z]){word}(set|data|images)?(?![a-z])"
            found = [name for name in folders if re.search(among_others, name.lower())]
        if found:
            roles[role] = min(found)
    return roles if len(set(roles.values())) == len(roles) else {}


def _wrapping_depth(names: list[_Relative]) -> int:
    """How many folders enclose everything, as unpacking an archive leaves them."""
    depth = 0
    while all(len(name) > depth + 1 and name[depth] == names[0][depth] for name in names):
        depth += 1
    return depth


def _class_folders(root: Path, names: list[_Relative], depth: int) -> list[str] | None:
    loose = [name for name in names if len(name) == depth + 1]
    if len(loose) == len(names):
        return None
    if loose:
        raise DataError(
            f"{root.joinpath(*loose[0])} lies beside class folders, so its class is unclear. "
            "Move such images into a class folder, or out of the data set."
        )
    return [labels.class_name(name[depth]) for name in names]


def _survey(paths: Sequence[Path]) -> tuple[list[Size], int]:
    """Every file's size, and the channels: 1 unless some picture really has colour."""
    sizes = []
    colour = False
    # Damage is best found now, but decoding a very large set would hold up every command.
    budget = limits.CHECKED_BYTES
    for path in paths:
        size, may_have_colour = (
            image_files.inspect(path, str(path)) if budget <= 0 else (None, True)
        )
        if size is None or (may_have_colour and not colour):
            image = image_files.decode(path, str(path))
            size = (image.shape[0], image.shape[1])
            colour = colour or image_files.has_colour(image)
            budget -= image.size
        sizes.append(size)
    return sizes, 3 if colour else 1


class _FileSplit(image_files.DecodedSplit):
    def __init__(
        self,
        paths: list[Path],
        image_shape: Shape,
        labels: np.ndarray | None,
        names: list[str],
        mixed_sizes: bool,
    ) -> None:
        super().__init__(len(paths), image_shape, labels, names, mixed_sizes=mixed_sizes)
        self._paths = paths

    def _decode(self, index: int) -> np.ndarray:
        return image_files.decode(self._paths[index], str(self._paths[index]))

    def _identity(self) -> str:
        return digest_files(self._paths)
