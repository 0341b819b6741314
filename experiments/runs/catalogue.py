"""A set's images as one list, each with the name and the class by which its owner knows it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

import data
from capsules import pretrained
from data import naming
from data.split import Joined
from experiments.cli.errors import UserError, note
from experiments.probing import streaming
from experiments.probing.streaming import Outputs
from experiments.runs.choices import ImageChoice
from experiments.runs.code_cache import CodeCache
from experiments.runs.images import open_images
from experiments.runs.run import Run

_HANDWRITING_SIDE = 192  # A JPEG is then decoded at no less than the 768 pixels that are used.


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """Files are in order of path, and other images in the order of their splits.

    Attributes:
        stored: The images, before `preprocessing`.
        names: [N], as `data.naming` has them.
        roles: [N], the split of each.
        labels: [N] texts, which are empty where there is none.
        columns: The headings of the table of labels that the user gave, if any.
    """

    run: Run
    source: data.Source
    preprocessing: data.Preprocessing
    stored: data.Split
    names: np.ndarray
    roles: np.ndarray
    labels: np.ndarray
    columns: Sequence[str] = ()

    @classmethod
    def open(cls, run: Run, choice: ImageChoice) -> "Catalogue":
        source, preprocessing = open_images(run, for_loading(choice), scoring=False)
        splits, named = source.splits, naming.names_of(source.splits)
        if naming.kind_of_table(choice.labels):
            labels, columns, notes = naming.read(data.Reading.said(**choice.said), named)
            for text in notes:
                note(text)
        else:
            labels, columns = np.concatenate([_texts(s, source) for s in splits.values()]), []
        stored = Joined([each.without_labels() for each in splits.values()])
        names = np.array([name for own in named.values() for name in own], object)
        roles = np.repeat(list(splits), [len(each) for each in splits.values()])
        whole = cls(run, source, preprocessing, stored, names, roles, labels, columns)
        return whole.take(np.argsort(names)) if stored.names else whole

    def __len__(self) -> int:
        return len(self.names)

    def take(self, indices: np.ndarray) -> "Catalogue":
        parts = {name: getattr(self, name)[indices] for name in ("names", "roles", "labels")}
        return dataclasses.replace(self, stored=self.stored.take(indices), **parts)

    def outputs(self, names: Sequence[str]) -> Outputs:
        """At least the named codes or scores. A run remembers them, whatever the labels."""
        run = self.run
        if not run.reads_handwriting:
            return CodeCache(run.model, run.path("cache"))(self.preprocessing.apply(self.stored))
        digits = self.stored.previewed(_HANDWRITING_SIDE).mapped(
            lambda images: np.stack([pretrained.cleaned(image) for image in images]), "cleaned"
        )
        return streaming.encode(run.model, digits, names)


def for_loading(choice: ImageChoice) -> ImageChoice:
    """Without a table that names its images, which is read afterwards.

    It is then the whole truth: no class folder adds to it, and no split changes its meaning.
    """
    if (kind := naming.kind_of_table(choice.labels)) is None:
        return choice
    labels = "none" if kind == "files" else None
    return dataclasses.replace(
        choice, labels=labels, label_column=None, file_column=None, unlabelled=None
    )


def _texts(split: data.Split, source: data.Source) -> np.ndarray:
    if split.labels is None:
        return np.full(len(split), "", object)
    if split.labels.ndim > 1:
        raise UserError("These images have several labels each. To go on, give --labels=none.")
    return naming.texts_of(split.labels, source.class_names or ())
