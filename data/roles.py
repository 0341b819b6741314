"""What a name says about the role of a folder, a file or an array."""

import fnmatch
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from data.errors import DataError, some
from data.reading import ROLES
from data.source import Request

_WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing", "t10k", "eval", "evaluation", "holdout", "heldout"),
    "val": ("val", "valid", "validation", "dev", "devel", "development"),
}
_JOINED = re.compile(
    r"(?<![a-z])([xy]?)(train|training|test|testing|val|valid|validation)"
    r"([xy]|set|data|images|labels)?(?![a-z])"
)
_FILLERS = ("set", "sets", "data", "dataset", "images", "imgs", "split")
_UNLABELLED = re.compile(
    r"(un|not?|notyet|non|without|to|tobe)(label+(ed|s)?|sort(ed)?|annotat(ed?|ions?)|tag(ged)?)"
    r"|unsup(ervised)?|unclassified|uncategori[sz]ed|toclassify|todo"
)


def words(name: str) -> list[str]:
    """The words and numbers of a name: TrainSet_2, Xtrain and 20x20 have three, two and one."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.findall(r"t10k|\d+(?:x\d+)*|[^\W\d_]+", _JOINED.sub(r" \1 \2 \3 ", spaced))


def role_of(name: str) -> str | None:
    """The role that a name mentions, if it mentions only one."""
    found = [role for role, known in _WORDS.items() if set(known) & set(words(name))]
    return found[0] if len(found) == 1 else None


def remainder(name: str) -> list[str]:
    """What a name says beside its role. seg_train and seg_test have the same."""
    idle = {word for known in _WORDS.values() for word in known} | set(_FILLERS)
    return [word for word in words(name) if word not in idle and not word.isdecimal()]


def means_unlabelled(name: str) -> bool:
    return _UNLABELLED.fullmatch("".join(remainder(name))) is not None


def by_name(names: Collection[str]) -> dict[str, str]:
    """The name of each role. Of several, train is preferred to train_masks, and test to eval."""
    found: dict[str, str] = {}
    for role, known in _WORDS.items():
        ranks = {
            name: (len(remainder(name)), min(map(known.index, set(known) & set(words(name)))) > 1)
            for name in names
            if role_of(name) == role
        }
        best = [name for name, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) == 1:
            found[role] = best[0]
    return found


def matching(splits: Mapping[str, list[str]], names: Collection[str]) -> dict[str, list[str]]:
    """The names that --splits gives to each role. A name in full wins over a pattern."""
    spelled = {pattern for patterns in splits.values() for pattern in patterns}
    free, found = sorted(names), {}
    for role, patterns in splits.items():
        found[role] = [
            name
            for name in free
            if name in patterns
            or (name not in spelled and any(fnmatch.fnmatchcase(name, each) for each in patterns))
        ]
        free = [name for name in free if name not in found[role]]
    return {role: chosen for role, chosen in found.items() if chosen}


def check_all_found(splits: Mapping[str, list[str]], names: Collection[str], where: Path) -> None:
    for pattern in (pattern for patterns in splits.values() for pattern in patterns):
        if pattern not in names and not fnmatch.filter(names, pattern):
            raise DataError(
                f"--splits names {pattern}, and {where} has {some(sorted(names)) or 'no splits'}. "
                "Name those, or leave the flag out."
            )


def settled[T](members: Mapping[str, T]) -> dict[str, T]:
    """val stands in for a missing test, and train alone is all."""
    members = {role: members[role] for role in ROLES if role in members}
    if "val" in members and "test" not in members:
        members["test"] = members.pop("val")
    return {"all": members["train"]} if list(members) == ["train"] else dict(members)


def of_files(where: Path, names: Collection[str], request: Request) -> dict[str, str]:
    """Picks the one file or array of "all", or those of "train", "test" and perhaps more."""
    said, like = request.said.splits, request.like.splits
    # A file may be named without its ending.
    spellings = {name.partition(".")[0]: name for name in names} | {name: name for name in names}
    if said:
        check_all_found(said, spellings, where)
    found = {
        role: {spellings[name] for name in chosen}
        for role, chosen in matching(said or like or {}, spellings).items()
    }
    if "train" in found and (said or found.keys() == (like or {}).keys()):
        if any(len(chosen) > 1 for chosen in found.values()):
            raise DataError(f"--splits gives several files of {where} one role. Give each one.")
        roles = {role: chosen.pop() for role, chosen in found.items()}
    elif len(names) == 1:
        roles = {"train": next(iter(names))}
    else:
        train = [name for name in names if "train" in name.lower()]
        test = [name for name in names if re.search("test|t10k", name.lower())]
        test = test or [name for name in names if role_of(name) in ("test", "val")]
        if said is not None or len(train) != 1 or len(test) != 1 or train == test:
            raise DataError(
                f"{where} is ambiguous: it holds {some(sorted(names))}. Give --dataset one file, "
                "or say which is which, as in --splits=train=NAME,test=NAME."
            )
        roles = {"train": train[0], "test": test[0]}
    return settled(roles)


def as_stored(roles: Mapping[str, str]) -> dict[str, list[str]]:
    """The `Reading.splits` that give these roles again."""
    return {"train" if role == "all" else role: [name] for role, name in roles.items()}
