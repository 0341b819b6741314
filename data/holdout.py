"""Decides which images are trained on and which are scored. Every part keeps its order."""

import dataclasses
from typing import NamedTuple

import numpy as np

from data.errors import DataError
from data.identities import identities
from data.source import Contents, are_identifiers
from data.split import NO_LABEL, Split

_STREAM = 4  # Keeps these draws apart from other uses of the seed.
# The share of a tail that may be in the wrong classes before the data counts as sorted.
_MAX_IMBALANCE = 0.1


class Wishes(NamedTuple):
    """The arguments of `load` that decide the division."""

    validate: bool
    seed: int
    unsupervised: bool
    seen: np.ndarray | None


@dataclasses.dataclass
class Parts:
    """As in `Source`. `scored` says what kind `test` is, or is None if it cannot be scored."""

    train: Split
    test: Split
    scored: str | None
    unlabelled: tuple[Split, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def counts(self) -> str:
        more = sum(map(len, self.unlabelled))
        counts = [f"{len(self.train):,} training", *[f"{more:,} unlabelled"] * bool(more)]
        counts += [f"{len(self.test):,} {self.scored}"] * bool(self.scored)
        return " and ".join(filter(None, [", ".join(counts[:-1]), counts[-1]]))


def divide(contents: Contents, wishes: Wishes) -> Parts:
    parts = _train_and_test(contents, wishes)
    if wishes.validate:
        if len(parts.train) < 2:
            raise DataError("--validate needs two training images or more. Leave it out.")
        parts.train, parts.test = hold_out_validation(parts.train)
        parts.scored = "validation"
        parts.notes += (
            f"Scores are on {len(parts.test):,} training {contents.unit} held out for validation.",
        )
    if derive := contents.derive:
        parts.train, parts.test = derive(parts.train, "train"), derive(parts.test, "test")
    if wishes.seen is not None and parts.scored:
        is_seen = np.isin(identities(parts.test), wishes.seen)
        if is_seen.all():
            parts.scored = None
        elif is_seen.any():
            parts.notes += (
                f"The model was trained on {is_seen.sum():,} of the {len(is_seen):,} "
                f"{parts.scored} {contents.unit}, so those are not scored.",
            )
            parts.test = parts.test.take(np.flatnonzero(~is_seen))
    return parts


def _train_and_test(contents: Contents, wishes: Wishes) -> Parts:
    are_names = are_identifiers(split.labels for split in contents.splits.values())
    splits = dict(contents.splits)
    extra = [splits.pop("unlabelled")] if "unlabelled" in splits else []
    for role, split in splits.items():
        if split.labels is not None and (lacks := split.labels == NO_LABEL).any():
            splits[role], without = _divide(split, np.flatnonzero(lacks))
            extra.append(without.without_labels())
    train = splits.pop("train" if "train" in splits else "all")
    unlabelled: tuple[Split, ...] = ()
    if wishes.unsupervised:
        roles = [role for role, split in splits.items() if are_names or split.labels is None]
        unlabelled = (*(splits[role] for role in roles), *extra)
        if (are_names or train.labels is None) and ("test" in roles or "test" not in splits):
            return Parts(train, train, None, unlabelled)
    test = splits.get("test")
    if test is not None and (test.labels is not None or train.labels is None):
        return Parts(train, test, "test", unlabelled)
    if len(train) == 1:
        return Parts(train, train, None, unlabelled)

    is_seen = None
    if wishes.seen is not None and not wishes.validate:
        is_seen = np.isin(identities(train), wishes.seen)
    kept, held = hold_out_test(train, wishes.seed, is_seen)
    lack = "There is no test split" if test is None else "The test split has no labels"
    how = "at random" if train.labels is None else "at random within each class"
    note = (
        f"{lack}, so {len(held):,} of the {len(train):,} {contents.unit} are held out, {how} "
        f"(seed {wishes.seed})."
    )
    return Parts(kept, held, "held-out", unlabelled, (note,))


def hold_out_test(
    split: Split, seed: int, is_seen: np.ndarray | None = None
) -> tuple[Split, Split]:
    """Holds out a random fifth of each class, with those that are not `is_seen` [N] first."""
    order = np.random.default_rng([seed, _STREAM]).permutation(len(split))
    if is_seen is not None:
        order = order[np.argsort(is_seen[order], kind="stable")]
    return _divide(split, _stratified(_classes(split), order, max(1, len(split) // 5)))


def hold_out_validation(split: Split) -> tuple[Split, Split]:
    """Holds out the last sixth or, if that misrepresents the classes, the last sixth of each."""
    classes = _classes(split)
    count = max(1, len(split) // 6)
    backwards = np.arange(len(split))[::-1]
    shares = np.bincount(classes) / len(split)
    tail_shares = np.bincount(classes[-count:], minlength=len(shares)) / count
    swallows_a_class = len(np.unique(classes[:-count])) < np.count_nonzero(shares)
    if swallows_a_class or np.abs(shares - tail_shares).sum() / 2 > _MAX_IMBALANCE:
        return _divide(split, _stratified(classes, backwards, count))
    return _divide(split, backwards[:count])


def _classes(split: Split) -> np.ndarray:
    if split.labels is None:
        return np.zeros(len(split), np.int64)
    return split.labels.reshape(len(split), -1)[:, 0]


def _stratified(classes: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """Picks `count` indices, from each class in proportion and by priority in `order`.

    scikit-learn's splitter refuses classes of one image and more classes than picks.
    """
    by_class = order[np.argsort(classes[order], kind="stable")]
    sizes = np.bincount(classes)
    class_size = np.repeat(sizes, sizes)
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    # The last image of a class is picked only when nothing else is left.
    turn = np.where(rank == class_size - 1, np.inf, (rank + 0.5) / class_size)
    return by_class[np.argsort(turn, kind="stable")[:count]]


def _divide(split: Split, held: np.ndarray) -> tuple[Split, Split]:
    is_held = np.zeros(len(split), bool)
    is_held[held] = True
    return split.take(np.flatnonzero(~is_held)), split.take(np.flatnonzero(is_held))
