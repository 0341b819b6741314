"""What a reader finds (`Contents`), and what `load` makes of it (`Source`)."""

import collections
import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from data.reading import Reading
from data.split import NO_LABEL, Joined, Split

_FEWEST_IDENTIFIERS = 20


class Family(enum.Enum):
    """The kinds of data that have a preprocessing of their own."""

    MNIST = enum.auto()
    MNIST_RECORDS = enum.auto()  # The authors' records, which have their padding and shifts.
    DIGITS = enum.auto()  # Made from MNIST, and already in their frame.
    CIFAR10 = enum.auto()
    SMALLNORB = enum.auto()
    OTHER = enum.auto()


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `load` that the readers need.

    Attributes:
        is_by_name: Whether the user asked for this set, which is then worth waiting for.
        said: What the user says outright. It is followed, or else refused.
        like: How a run's own set was read. It is followed wherever it applies.
    """

    data_dir: Path | None = None
    download: bool = False
    is_by_name: bool = True
    said: Reading = dataclasses.field(default_factory=Reading)
    like: Reading = dataclasses.field(default_factory=Reading)

    @property
    def wants_labels(self) -> bool:
        return (self.said.labels or self.like.labels) != "none"


@dataclasses.dataclass(frozen=True)
class Survey:
    """What reading a set's image files showed.

    Attributes:
        sizes: How many images have each (H, W).
        skipped: The names of the files that are no part of the set, by the reason.
        digests: For each image's name, a digest that identical images share.
        decoded: How many images were decoded, and not judged by their headers.
    """

    sizes: collections.Counter[tuple[int, int]]
    skipped: dict[str, list[str]]
    digests: Callable[[], dict[str, bytes]]
    decoded: int


@dataclasses.dataclass(frozen=True)
class Contents:
    """A data set as it is stored, before anything is held out.

    Attributes:
        splits: {"train", "test"}, perhaps with "val" and "unlabelled", or {"all"}.
        class_names: The text of each class index, if there are labels.
        title: What results call the set. Files are called by their name.
        unit: What results count.
        data_dir: The folder in which a named set was found.
        derive: Makes a generated set from a split of `splits`, given the split's role. It runs
            after the hold-outs, so that no digit reaches both sides of one.
        why_unscored: The reason and its cure, if no part of the set can be held out.
        reading: What was decided in reading a user's files.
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
    reading: Reading = dataclasses.field(default_factory=Reading)
    survey: Survey | None = None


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
        reading: How the files were read. Give it to `load` as `like`, to read others that way.
        survey: For a set of image files, what else was found.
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
    reading: Reading = dataclasses.field(default_factory=Reading)
    survey: Survey | None = None

    @functools.cached_property
    def trained_on(self) -> Split:
        """Every image that training uses."""
        return Joined([self.train, *self.unlabelled]) if self.unlabelled else self.train

    @property
    def labels_are_identifiers(self) -> bool:
        return are_identifiers([split.labels for split in self.splits.values()])

    @property
    def is_mnist(self) -> bool:
        """Whether this is `mnist`, `mnist_sample` or the authors' records of MNIST."""
        return self.family in (Family.MNIST, Family.MNIST_RECORDS)


def are_identifiers(labels: Iterable[np.ndarray | None]) -> bool:
    """Whether most images, over all the splits, have a label that no other image has."""
    indices = np.concatenate([[], *(part.ravel() for part in labels if part is not None)])
    indices = indices[indices != NO_LABEL].astype(np.int64)
    alone = np.count_nonzero(np.bincount(indices) == 1)
    return bool(alone >= _FEWEST_IDENTIFIERS and alone > len(indices) / 2)
