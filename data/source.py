"""What a reader finds (`Contents`), and what `load` makes of it (`Source`)."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from pathlib import Path

from data.labels import are_identifiers
from data.split import Joined, Split


class Family(enum.Enum):
    """The kinds of data that have a preprocessing of their own."""

    MNIST = enum.auto()
    DIGITS = enum.auto()  # Made from MNIST, and already in their frame.
    CIFAR10 = enum.auto()
    SMALLNORB = enum.auto()
    OTHER = enum.auto()


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `load` that the reader of a named set needs."""

    data_dir: Path | None = None
    download: bool = False


@dataclasses.dataclass(frozen=True)
class Contents:
    """A data set as it is stored, before anything is held out.

    Attributes:
        splits: {"train", "test"}, perhaps with "val", or {"all"}.
        class_names: The text of each class index, if there are labels.
        title: What results call the set. Files are called by their name.
        unit: What results count.
        data_dir: The folder in which a named set was found.
        derive: Makes a generated set from a split of `splits`, given the split's role. It runs
            after the hold-outs, so that no digit reaches both sides of one.
        why_unscored: The reason and its cure, if no part of the set can be held out.
    """

    splits: dict[str, Split]
    class_names: tuple[str, ...] | None = None
    title: str = ""
    unit: str = "images"
    family: Family = Family.OTHER
    notes: tuple[str, ...] = ()
    data_dir: Path | None = None
    derive: Callable[[Split, str], Split] | None = None
    why_unscored: str | None = None


@dataclasses.dataclass(frozen=True)
class Source:
    """A data set, ready for training and evaluation.

    Attributes:
        name: Short, and safe as part of a folder's name.
        dataset: With `data_dir`, the arguments of `load` that reopen this from any folder.
        data_dir: An absolute path, or None where none is needed.
        description: Names the data in results.
        train: The images to train on, with their labels if they have any.
        test: The images to score on: the source's own, or held out.
        splits: The source's own splits, whole and in order, as in `Contents`.
        class_names: The original label of each class index, as text, or None without labels.
        notes: Sentences that the user should see, on fallbacks, hold-outs and skipped files.
        family: Picks the default preprocessing.
        unlabelled: Further images to train on, which have no labels and so are never scored.
        why_unscored: The reason and its cure, if `test` may be looked at but not scored.
    """

    name: str
    dataset: str
    data_dir: str | None
    description: str
    train: Split
    test: Split
    splits: dict[str, Split]
    class_names: tuple[str, ...] | None
    notes: tuple[str, ...] = ()
    family: Family = Family.OTHER
    unlabelled: tuple[Split, ...] = ()
    why_unscored: str | None = None

    @functools.cached_property
    def trained_on(self) -> Split:
        """Every image that training uses."""
        return Joined([self.train, *self.unlabelled]) if self.unlabelled else self.train

    @property
    def labels_are_identifiers(self) -> bool:
        return are_identifiers([split.labels for split in self.splits.values()])

    @property
    def is_mnist(self) -> bool:
        """Whether this is `mnist` or `mnist_sample`."""
        return self.family is Family.MNIST
