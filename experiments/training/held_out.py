"""A quick look, at each checkpoint, at images that the run is not trained on."""

import contextlib
import dataclasses
import itertools

import numpy as np

import data
from capsules.base import ImageModel
from experiments.cli.errors import UserError
from experiments.probing import probes, streaming
from experiments.runs.config import RunConfig
from experiments.scoring.classifiers import Classifier
from experiments.scoring.protocols import Protocols, Sampling, Task
from experiments.scoring.result import Result

_MOST_CLASSES = 100  # With more, so few labels say nothing.


class HeldOut:
    """The loss and a probe's accuracy, as far as the source has images and labels for them."""

    def __init__(self, config: RunConfig, source: data.Source, trained_images: np.ndarray) -> None:
        self._config, self._classes = config, len(source.class_names or ())
        self._watched = watched = config.recipe.watched_images
        self._images = (
            None if source.why_unscored else _unseen(source.test, trained_images, watched)
        )
        self._task: Task | None = None
        if self._images and self._classes <= _MOST_CLASSES:
            unseen = dataclasses.replace(source, test=self._images)
            protocols = Protocols(unseen, config.preprocessing, Sampling(watched))
            with contextlib.suppress(UserError):  # There are no classes to score.
                self._task = protocols.task("own")

    def measure(self, model: ImageModel) -> dict[str, float]:
        """Raises FloatingPointError if the model's outputs are not finite."""
        measures = {"loss": self._loss(model, self._images)} if self._images else {}
        if self._task:
            with contextlib.suppress(UserError):  # Its training images are of one class.
                measures["accuracy"] = self._accuracy(model, self._task)
        return measures

    def _loss(self, model: ImageModel, images: data.Split) -> float:
        """Augmented as in training, so that it compares with the training loss."""
        preprocessing, count = self._config.preprocessing, min(self._watched // 2, len(images))
        size = min(count, streaming.batch_size_for(model, preprocessing.input_shape))
        batches = data.training_arrays(images, preprocessing, batch_size=size, seed=0)
        losses = [
            model.losses_on(each)["loss"] for each in itertools.islice(batches, -(-count // size))
        ]
        if not np.isfinite(mean := np.concatenate(losses)[:count].mean()):
            raise FloatingPointError
        return float(mean)

    def _accuracy(self, model: ImageModel, task: Task) -> float:
        def codes(split: data.Split) -> np.ndarray:
            pieces = split.batches(streaming.batch_size_for(model, split.image_shape))
            latent = [probes.finite_outputs_of(model, images)["latent"] for images in pieces]
            return np.concatenate(latent).reshape(len(split), -1)

        labelled = task.fit.split
        assert labelled.labels is not None
        # Codes grow as a model trains, so no fixed γ would suit every checkpoint.
        score = Classifier(gamma="scale").fit(codes(labelled), labelled.labels, self._classes)
        return Result(task, score(codes(task.scored.split)), {}).accuracy


def _unseen(test: data.Split, trained_images: np.ndarray, most: int) -> data.Split:
    """A sample of the test images, without any that also lie among the training images."""
    sample = test.take(np.sort(np.random.default_rng(0).permutation(len(test))[:most]))
    return sample.take(np.flatnonzero(~np.isin(data.identities(sample), trained_images)))
