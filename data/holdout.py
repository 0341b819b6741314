"""Divides one split in two, for testing or for validation. Both parts keep their order."""

import numpy as np

from data.split import Split

_STREAM = 4  # Keeps these draws apart from other uses of the seed.
# The share of a tail that may be in the wrong classes before the data counts as sorted.
_MAX_IMBALANCE = 0.1


def hold_out_test(split: Split, seed: int) -> tuple[Split, Split]:
    """Holds out a random fifth of each class."""
    order = np.random.default_rng([seed, _STREAM]).permutation(len(split))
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
    if len(split) == 1:
        return split, split
    is_held = np.zeros(len(split), bool)
    is_held[held] = True
    return split.take(np.flatnonzero(~is_held)), split.take(np.flatnonzero(is_held))
