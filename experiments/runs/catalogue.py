"""A set's images as one list, each with the name and the class by which its owner knows it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

import data
from capsules import pretrained
from data import positions
from data.split import Joined
from experiments.cli.errors import UserError, note
from experiments.probing import streaming
from experiments.probing.streaming import Outputs
from experiments.runs.choices import ImageChoice
from experiments.runs.code_cache import CodeCache
from experiments.runs.images import chosen_splits, open_images
from experiments.runs.run import Run

_HANDWRITING_SIDE = 192  # A JPEG is then decoded at no less than the 768 pixels that are used.


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """Files are in order of path, and other images in the order of their splits.

    Attributes:
        stored: The images, before `preprocessing`.
        names: [N], as `data.positions` has them.
        labels: [N] texts, which are empty where there is none.
    """

    run: Run
    source: data.Source
    preprocessing: data.Preprocessing
    stored: data.Split
    names: np.ndarray
    labels: np.ndarray

    @classmethod
    def open(cls, run: Run, choice: ImageChoice, split: str | None = None) -> "Catalogue":
        source, preprocessing = open_images(run, for_loading(choice), scoring=False)
        splits = chosen_splits(source, split)
        names = np.array(positions.names_of(splits), object)
        labels = np.concatenate([_texts(each, source.class_names) for each in splits.values()])
        if positions.is_table(choice.labels):
            table = positions.read(data.Reading.said(**choice.said), list(names))
            for text in table.notes:
                note(text)
            labels = np.array([table.labels.get(index, "") for index in range(len(names))], object)
        stored = Joined([each.without_labels() for each in splits.values()])
        whole = cls(run, source, preprocessing, stored, names, labels)
        return whole.take(np.argsort(names)) if whole.stored.names else whole

    def __len__(self) -> int:
        return len(self.names)

    def take(self, indices: np.ndarray) -> "Catalogue":
        names, labels = self.names[indices], self.labels[indices]
        return dataclasses.replace(
            self, stored=self.stored.take(indices), names=names, labels=labels
        )

    def outputs(self, names: Sequence[str]) -> Outputs:
        """At least the named codes or scores. A run remembers them, whatever the labels."""
        run = self.run
        if not run.is_pretrained:
            return CodeCache(run.model, run.path("cache"))(self.preprocessing.apply(self.stored))
        digits = self.stored.previewed(_HANDWRITING_SIDE).mapped(
            lambda images: np.stack([pretrained.cleaned(image) for image in images]), "cleaned"
        )
        return streaming.encode(run.model, digits, names)


def for_loading(choice: ImageChoice) -> ImageChoice:
    """Without a table that goes by position, which is read once the set has been."""
    if not positions.is_table(choice.labels):
        return choice
    return dataclasses.replace(choice, labels=None, label_column=None, file_column=None)


def _texts(split: data.Split, class_names: Sequence[str] | None) -> np.ndarray:
    if split.labels is None:
        return np.full(len(split), "", object)
    if split.labels.ndim > 1:
        raise UserError("These images have several labels each. To go on, give --labels=none.")
    return np.array([*(class_names or ()), ""], object)[split.labels]  # The last is NO_LABEL's.
