"""Which images a classifier is fitted on, and which it is scored on."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

import data
from data.named import affnist
from data.source import Family
from experiments.cli.errors import UserError

MNIST_PROTOCOLS = ("mnist", "paper", "affine", "strict")
PROTOCOLS = (*MNIST_PROTOCOLS, "own", "right_angles", "rotated")
GENERATED = "generated affine MNIST"
AFFINE_SIZE = (40, 40)

# Protocols that turn the scored images, with their angles. None is a random one for each image.
_ROTATIONS = {
    "right_angles": ("at 0°, 90°, 180° and 270°", (0, 90, 180, 270)),
    "rotated": ("at random angles", None),
}
_MOST_CLASSES = 2000  # The SVM's time and memory grow with the square of this.
_PAPER_FIT, _PAPER_SCORED = 60_000, 10_000
_GENERATED_FIT_PASSES, _ALL_PASSES = 6, 32
# Fixed, so that all runs are scored on the same images.
_TEST_SEED, _TRAIN_SEED = 0, 1


class Images(NamedTuple):
    name: str
    split: data.Split


class Task(NamedTuple):
    protocol: str
    fit: Images
    scored: Images

    @property
    def chance(self) -> float:
        """The most that can be had without looking at the images: the commonest answer's share."""
        labels = self.scored.split.labels
        assert labels is not None
        answers = np.sort(labels.reshape(len(labels), -1), axis=1)
        return float(np.unique(answers, axis=0, return_counts=True)[1].max() / len(labels))


def can_transform(source: data.Source, preprocessing: data.Preprocessing) -> bool:
    """Whether transformed digits, which are 40×40, reach the model at their own scale."""
    return (
        source.is_mnist
        and preprocessing.input_shape[:2] == AFFINE_SIZE
        and (preprocessing.size == preprocessing.source_size)
    )


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How many images to use. `all_cases` scores `affine` and `strict` on all 32 warps."""

    train_size: int | None = None
    test_size: int | None = None
    labels_per_class: int | None = None
    all_cases: bool = False


@dataclasses.dataclass
class Protocols:
    """Makes each protocol's task from a source.

    Attributes:
        affnist_dir: Where to look for the real affNIST.
        allow_real: False in tuning, which must not see test digits in any form.
    """

    source: data.Source
    preprocessing: data.Preprocessing
    sampling: Sampling = Sampling()
    affnist_dir: str | None = None
    download: bool = False
    allow_real: bool = True

    def defaults(self) -> list[str]:
        if not self.source.is_mnist:
            return ["own"]
        return ["mnist", "paper"] if can_transform(self.source, self.preprocessing) else ["mnist"]

    def task(self, protocol: str) -> Task:
        source = self.source
        if source.train.labels is None or source.test.labels is None:
            raise UserError(
                f"{source.name} has no labels to score. Pass labelled images as --dataset, "
                "see --labels, or get the codes from `python -m experiments.encode`."
            )
        if source.labels_are_identifiers:
            raise UserError(
                f"Most images of {source.name} have a label of their own, so its labels are "
                "identifiers and no classes. Label the images by class."
            )
        if (classes := len(source.class_names or ())) > _MOST_CLASSES:
            raise UserError(
                f"{source.name} has {classes:,} classes, and the limit is {_MOST_CLASSES:,}. "
                "Score a part of them, or get the codes from `python -m experiments.encode`."
            )
        if source.why_unscored:
            raise UserError(source.why_unscored)
        if protocol == "mnist" and not source.is_mnist:
            raise UserError(
                f"--protocol=mnist is for --dataset=mnist or mnist_sample, and this is "
                f"{source.name}. Use --protocol=own."
            )
        fit, scored = (
            Images(source.description, source.train),
            Images(source.description, source.test),
        )
        if protocol not in ("mnist", "own", *_ROTATIONS):
            if not can_transform(source, self.preprocessing):
                raise UserError(
                    f"--protocol={protocol} needs MNIST, padded to a 40×40 model. "
                    "Use --protocol=own here, or train on MNIST with --pad=6."
                )
            paper_fit, scored = self._transformed_test
            if protocol == "paper":
                fit = paper_fit
            elif self.sampling.all_cases:
                scored = self._all_transformed_test()
            if protocol == "affine":
                fit = self._transformed_train()
        fit_split = self._shorten(self._few_labels(fit.split), self.sampling.train_size)
        scored_split = self._shorten(scored.split, self.sampling.test_size)
        scored = Images(scored.name, self.preprocessing.apply(scored_split))
        if protocol in _ROTATIONS:  # After the padding, which keeps the corners in the frame.
            how, degrees = _ROTATIONS[protocol]
            turned = data.rotated_digits(scored.split, seed=_TEST_SEED, degrees=degrees)
            scored = Images(f"{scored.name}, {how}", turned)
        return Task(protocol, Images(fit.name, self.preprocessing.apply(fit_split)), scored)

    @property
    def has_real_affnist(self) -> bool:
        """Whether the transformed digits would be affNIST's. It reads no file."""
        return self.allow_real and self.source.is_mnist and affnist.is_in(self.affnist_dir)

    def _real(self, which: str) -> data.Split | None:
        if not self.allow_real:
            return None
        return data.find_affnist(self.affnist_dir, which, download=self.download)

    def _generated(self, split: data.Split, seed: int, passes: int) -> Images:
        name = f"{GENERATED}, from {self.source.description}"
        return Images(name, data.affine_digits(split, seed=seed, passes=passes))

    @functools.cached_property
    def _real_test(self) -> data.Split | None:
        return self._real("test")

    @functools.cached_property
    def _transformed_test(self) -> tuple[Images, Images]:
        """The cases that `paper` fits on, and those that follow them."""
        if (real := self._real_test) is not None:
            name, cases = "affNIST", real
            # A part of the set is divided in the same proportions as the whole.
            count = min(_PAPER_SCORED, len(real) * _PAPER_SCORED // (_PAPER_FIT + _PAPER_SCORED))
        else:
            name, cases = self._generated(self.source.test, _TEST_SEED, _GENERATED_FIT_PASSES + 1)
            count = len(self.source.test)
        if count == 0:
            raise UserError(f"affNIST has only {len(cases)} test cases here. Download all of it.")
        start = count * _PAPER_FIT // _PAPER_SCORED
        fit, scored = cases.take(slice(start)), cases.take(slice(start, start + count))
        return Images(name, fit), Images(name, scored)

    def _all_transformed_test(self) -> Images:
        if self._real_test is not None:
            return Images("affNIST", self._real_test)
        return self._generated(self.source.test, _TEST_SEED, _ALL_PASSES)

    def _transformed_train(self) -> Images:
        if self._real_test is not None and (real := self._real("train")) is not None:
            return Images("affNIST", real.take(slice(_PAPER_FIT)))
        return self._generated(self.source.train, _TRAIN_SEED, 1)

    def _few_labels(self, split: data.Split) -> data.Split:
        if self.sampling.labels_per_class is None or split.labels is None:
            return split
        order = np.random.default_rng(0).permutation(len(split))
        first_labels = split.labels.reshape(len(split), -1)[order, 0]
        each = [
            order[first_labels == label][: self.sampling.labels_per_class]
            for label in np.unique(first_labels)
        ]
        return split.take(np.sort(np.concatenate(each)))

    def _shorten(self, split: data.Split, size: int | None) -> data.Split:
        if size is None or size >= len(split):
            return split
        if self.source.family is Family.MNIST:
            return split.take(slice(size))
        # Other sets often come sorted by class.
        return split.take(np.sort(np.random.default_rng(0).permutation(len(split))[:size]))
