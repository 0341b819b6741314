"""Splits that a table of labels gives: by a column, or by its own name, as train.csv does."""

import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from data import roles
from data.errors import DataError, some
from data.readers.csv_columns import heading
from data.source import Request

_SURE_HEADS, _LIKELY_HEADS = ("split", "partition"), ("set", "subset", "usage", "phase")
_MOST_SPLITS = 20
_MARKS = re.compile("is(train|test|val)(id|ing|idation)?")
_YES = {"1", "true", "yes"}


def column_of(heads: Sequence[str], columns: Sequence[list[str]], request: Request) -> int | None:
    """The column that says which split each row is in."""
    wishes = request.said.splits or request.like.splits or {}
    for number, (head, column) in enumerate(zip(map(heading, heads), columns, strict=True)):
        names = {cell.strip() for cell in column} - {""}
        is_wished = "train" in roles.matching(wishes, names) and not min(names).isdecimal()
        has_roles = any(map(roles.role_of, names)) and all(map(_role, names))
        has_only_roles = has_roles and not any(map(roles.remainder, filter(roles.role_of, names)))
        if head in _SURE_HEADS or _MARKS.fullmatch(head) or has_only_roles:
            return number
        if (is_wished and len(names) <= _MOST_SPLITS) or (has_roles and head in _LIKELY_HEADS):
            return number
    return None


def names_in(head: str, column: list[str]) -> list[str]:
    """The name of each row's split. A column such as is_valid has only yes and no."""
    if not (marked := _MARKS.fullmatch(heading(head))):
        return [cell.strip() for cell in column]
    other = "test" if marked[1] == "train" else "train"
    return [marked[1] if cell.strip().lower() in _YES else other for cell in column]


def _role(name: str) -> str | None:
    return "unlabelled" if roles.means_unlabelled(name) else roles.role_of(name)


def divide(
    root: Path, split_of: Mapping[int, str], everything: list[int], request: Request
) -> tuple[dict[str, list[int]], dict[str, list[str]]] | None:
    """The images of each role, and the names that it has. Unlisted images are for training."""
    names, said = set(split_of.values()) - {""}, request.said.splits
    # A table may be named without its ending.
    spellings = {name.partition(".")[0]: name for name in names} | {name: name for name in names}
    roles.check_all_found(said or {}, spellings, root)
    chosen = roles.matching(said or request.like.splits or {}, spellings)
    role_of = {spellings[name]: role for role, own in chosen.items() for name in own}
    if "train" not in chosen:
        role_of = {name: role for name in names if (role := _role(name.partition(".")[0]))}
    if len(names) > 1 and not role_of and not any(name.lower().endswith("sv") for name in names):
        raise DataError(
            f"A table of {root} puts the images in the splits {some(sorted(names))}. Say which is "
            "which, as in --splits=train=NAME,test=NAME, or give --splits=none."
        )
    if "train" not in role_of.values() or (len(set(role_of.values())) < 2 and not said):
        return None
    members = collections.defaultdict(list)
    for index in everything:
        name = split_of.get(index, "")
        if name in role_of or not (name and said):
            members[role_of.get(name, "train")].append(index)
    splits = {role: sorted(n for n in role_of if role_of[n] == role) for role in role_of.values()}
    return roles.settled(members), splits
