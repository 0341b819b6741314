"""Finds the splits in a tree of images, and the class folder of each image.

Folders that hold the same subfolders are splits. Names then only say which split is which, or
serve where there are no subfolders to compare.
"""

import collections
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from data import roles
from data.errors import DataError, some, unused_note
from data.labels import loosely, spelled
from data.readers.files import Parts
from data.source import Request

Splits = dict[str, list[str]]  # The folders of each role.
Notes = tuple[str, ...]

# Of two splits whose names say nothing, one this much larger is for training.
_CLEARLY_LARGER = 2
# Subfolders that any class may have.
_PARTS = {"images", "image", "imgs", "masks", "mask", "raw", "thumbnails", "annotations"}
_CURE = (
    "Say which are splits, as in --splits=train=NAME,test=NAME, or give --splits=none if they "
    "are classes."
)


class Layout(NamedTuple):
    members: dict[str, list[int]]  # The images of each role, by their place in the list.
    folders: dict[int, str]  # The class folder of each of those images, or "".
    splits: Splits
    notes: Notes


class _Folder(NamedTuple):
    size: int
    subfolders: set[str]


def find(root: Path, paths: Sequence[Parts], request: Request) -> Layout:
    """`paths` are those of the images below `root`."""
    classes = set(map(loosely, request.like.classes))
    said = {name for names in (request.said.splits or {}).values() for name in names}
    paths = _unwrapped(paths, classes | set(map(loosely, said)))
    splits, depth, notes = _decide(root, paths, request)
    if not splits:
        if request.said.splits is None and not classes and request.wants_labels:
            _check_for_copy(root, paths)
        return Layout({"all": list(range(len(paths)))}, _class_folders(paths), {}, ())

    role_of = {name: role for role, names in splits.items() for name in names}
    # For each split's folder, its paths without it.
    inside: dict[str, dict[int, Parts]] = collections.defaultdict(dict)
    for index, path in enumerate(paths):
        if len(path) > depth + 1 and path[depth] in role_of:
            inside[path[depth]][index] = path[:depth] + path[depth + 1 :]
    folders: dict[int, str] = {}
    for name in sorted(inside, key=lambda name: role_of[name] != "train"):
        found = _class_folders(_unwrapped(list(inside[name].values()), classes, split=name))
        folders |= zip(inside[name], found.values(), strict=True)
        classes |= set(map(loosely, set(found.values())))
    members = {
        role: sorted(index for name in names for index in inside[name])
        for role, names in splits.items()
    }
    left_out = ["/".join(path[: depth + 1]) for i, path in enumerate(paths) if i not in folders]
    notes += unused_note(left_out, ())
    if "val" in members and "test" not in members:
        notes += (f"The folder {some(splits['val'])} serves as the test split.",)
    return Layout(roles.settled(members), folders, splits, notes)


def _class_folders(paths: Sequence[Parts]) -> dict[int, str]:
    return {index: spelled(path[0]) if path[1:] else "" for index, path in enumerate(paths)}


def _unwrapped(
    paths: Sequence[Parts], classes: Collection[str], split: str | None = None
) -> Sequence[Parts]:
    """Drops the folders that only enclose the others, as unpacking an archive leaves them.

    Loose images and unlabelled ones may lie beside such a folder. Within a `split`, a folder of
    images alone is a class unless it repeats the split's name.
    """
    while True:
        names = _names_at(paths, 0)
        names = {name for name in names if not roles.means_unlabelled(name)} or names
        if len(names) != 1:
            return paths
        (name,) = names
        inside = [path for path in paths if path[0] == name and path[1:]]
        is_last, is_alone = all(len(path) == 2 for path in inside), len(inside) == len(paths)
        if loosely(name) in classes or (is_last and not (is_alone and split in (None, name))):
            return paths
        paths = [path[1:] if path[0] == name and path[1:] else path for path in paths]


def _check_for_copy(root: Path, paths: Sequence[Parts]) -> None:
    """Some downloads hold themselves again, beside their classes."""
    top = _names_at(paths, 0)
    nested = {path[:2] for path in paths if path[2:] and path[1] in top and path[1] != path[0]}
    for name, count in collections.Counter(outer for outer, _ in nested).items():
        if count == len(top) - 1 > 1:
            raise DataError(
                f"In {root}, {name} holds the same folders as lie beside it, so it looks like a "
                "copy. Give --dataset that folder alone, or give --splits=none if it is a class."
            )


def _names_at(paths: Iterable[Parts], depth: int) -> set[str]:
    return {path[depth] for path in paths if len(path) > depth + 1}


def _decide(root: Path, paths: Sequence[Parts], request: Request) -> tuple[Splits, int, Notes]:
    """The splits, and their depth: 0 above the class folders, or 1 within each of them."""
    said, like = request.said.splits, request.like
    top, inner = _names_at(paths, 0), _names_at(paths, 1)
    if said == {} or (said is None and like.splits == {} and like.labels != "folders"):
        return {}, 0, ()
    if said is None and like.is_format_1:
        return _splits_of_format_1(top), 0, ()
    for depth, names in enumerate((top, inner)):
        found = roles.matching(said or like.splits or {}, names)
        if said and found:
            roles.check_all_found(said, names, root)
        if "train" in found and (said or found.keys() == (like.splits or {}).keys()):
            return found, depth, ()
    classes = set(map(loosely, like.classes))
    are_classes = [
        2 * sum(loosely(n) in classes for n in each) > len(each) for each in (top, inner)
    ]
    if said or are_classes == [True, False]:  # What was said may be in a table.
        return {}, 0, ()
    named = roles.by_name(inner)
    if "train" in named and len(named) == len(inner) > 1 and not any(map(roles.role_of, top)):
        return {role: [name] for role, name in named.items()}, 1, ()

    within = collections.defaultdict(list)
    for path in paths:
        if path[1:]:
            within[path[0]].append(path[1:])
    folders = {
        name: _Folder(len(own), set(map(loosely, _names_at(_unwrapped(own, (), name), 0))) - _PARTS)
        for name, own in within.items()
    }
    chosen = _by_structure(root, folders) or _by_names(root, folders)
    splits = {role: [name] for role, name in chosen.items()}
    if splits and (more := sorted(filter(_holds_unlabelled, top - set(chosen.values())))):
        splits["unlabelled"] = more
    if chosen and not any(map(roles.role_of, chosen.values())):
        note = (
            f"{chosen['train']} is taken for the training split and {chosen['test']} for the test "
            "split. If they are classes, give --splits=none."
        )
        return splits, 0, (note,)
    return splits, 0, ()


def _holds_unlabelled(name: str) -> bool:
    return roles.means_unlabelled(name) or bool({"pred", "predict"} & set(roles.words(name)))


def _by_structure(root: Path, folders: dict[str, _Folder]) -> dict[str, str] | None:
    folders = {name: folder for name, folder in folders.items() if not _holds_unlabelled(name)}
    if len(folders) < 2:
        return None
    named = roles.by_name(folders)
    first = named.get("train") or max(folders, key=lambda name: len(folders[name].subfolders))
    fewest_shared = 1 if named else 2
    alike = [
        name
        for name, folder in folders.items()
        if len(folder.subfolders & folders[first].subfolders)
        >= max(fewest_shared, len(folder.subfolders) / 2)
    ]
    if len(folders[first].subfolders) < 2 or len(alike) < max(2, len(folders) / 2 * (not named)):
        return None
    unnamed = sorted(set(alike) - set(named.values()), key=lambda name: -folders[name].size)
    sizes = [folders[name].size for name in unnamed]
    if "train" in named and len(named) > 1 and (len(unnamed) < 2 or _are_a_pair(named)):
        return named
    if len(unnamed) == 1 and named:
        return named | {"test" if "train" in named else "train": unnamed[0]}
    if len(unnamed) == len(folders) == 2 and sizes[0] >= _CLEARLY_LARGER * sizes[1]:
        return {"train": unnamed[0], "test": unnamed[1]}
    raise DataError(
        f"In {root}, {some(sorted(alike))} hold the same subfolders, so they look like splits, "
        f"but nothing shows which is for training and which for testing. {_CURE}"
    )


def _are_a_pair(named: dict[str, str]) -> bool:
    """Whether the names differ only in their roles, as freight_train and test_tube do not."""
    rests = [roles.remainder(name) for role, name in named.items() if role != "train"]
    return "train" in named and roles.remainder(named["train"]) in rests


def _by_names(root: Path, folders: dict[str, _Folder]) -> dict[str, str]:
    named = roles.by_name(folders)
    others = [name for name in folders if not roles.role_of(name) and not _holds_unlabelled(name)]
    if "train" not in named or len(named) < 2:
        if len(set(map(roles.role_of, folders))) > 1 and all(map(roles.role_of, folders)):
            raise DataError(f"It is not clear which folder of {root} is for training. {_CURE}")
        is_trained_on = list(named) == ["train"] and not roles.remainder(named["train"])
        return named if is_trained_on and not others and len(folders) > 1 else {}
    # A folder that is built and filled like these could be a class beside them.
    least = min(folders[name].size for name in named.values())
    is_nested = bool(folders[named["train"]].subfolders)
    peers = [name for name in others if 2 * folders[name].size >= least and not is_nested]
    if _are_a_pair(named) and not peers:
        return named
    if not _are_a_pair(named) and others and not is_nested:
        return {}
    if is_nested and not others:
        return named
    raise DataError(
        f"The folders of {root}, {some(sorted(folders), 6)}, could be splits or classes. {_CURE}"
    )


def _splits_of_format_1(folders: Collection[str]) -> Splits:
    """Runs of that format went by names alone, and they resume only on the same images."""
    splits = {}
    for role, word in (
        ("train", "train(ing)?"),
        ("test", "test(ing)?"),
        ("val", "val(id(ation)?)?"),
    ):
        found = [name for name in folders if re.fullmatch(word, name.lower())]
        if not found and len(folders) <= 4:
            among_others = rf"(?<![a-z]){word}(set|data|images)?(?![a-z])"
            found = [name for name in folders if re.search(among_others, name.lower())]
        if found:
            splits[role] = [min(found)]
    is_whole = "train" in splits and 1 < len(splits) == len({names[0] for names in splits.values()})
    return splits if is_whole else {}
