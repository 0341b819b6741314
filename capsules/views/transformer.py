"""Capsules trained on views, as a scikit-learn transformer."""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from capsules import checks
from capsules.inputs.scikit import ImageTransformer, Shuffled, seeded_initializers
from capsules.views.model import BATCH_SIZE, ViewCaps


class ViewTransformer(ImageTransformer):
    """Learns codes of photographs without labels: images → the flattened `latent` of `ViewCaps`.

    Images are [N, H, W, C], [N, H, W] or flat rows, with pixels from 0 to 1 or from 0 to 255.

    Args:
        image_shape: (H, W) or (H, W, C) of a flat row. By default a grey square.
        orientation: "upright", or "any" if a turned or mirrored object is the same object.
        stem: "resnet18", which is fetched once, or "scratch", which needs far more steps.
        steps: Training steps, rounded up to whole passes over the images.
        batch_size: Pairs of views in a training step.
        hparams: Any settings of `ViewCaps`. They override those above.
        random_state: Seeds the weights, the views and the order of the images.
        verbose: As in Keras's `fit`.

    Attributes:
        model_: The trained `ViewCaps`.
    """

    def __init__(
        self,
        *,
        image_shape: tuple[int, ...] | None = None,
        orientation: str = "upright",
        stem: str = "resnet18",
        steps: int = 300,
        batch_size: int = BATCH_SIZE,
        hparams: dict[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.image_shape = image_shape
        self.orientation = orientation
        self.stem = stem
        self.steps = steps
        self.batch_size = batch_size
        self.hparams = hparams
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> "ViewTransformer":
        """Trains a new model on X. The labels y are ignored."""
        images, rng = self._images_to_fit(X), check_random_state(self.random_state)
        steps = checks.count("steps", self.steps)
        batch_size = checks.count("batch_size", self.batch_size)
        settings = {"orientation": self.orientation, "stem": self.stem, "decay_steps": steps}
        with seeded_initializers(rng.randint(2**31 - 1)):
            model = ViewCaps(**settings | (self.hparams or {}))
            if model.hparams.is_frozen:
                model.fit(images, batch_size=batch_size, verbose=self.verbose)
            else:
                model.build(images.shape)
                batches = Shuffled(images, batch_size, rng)
                epochs = math.ceil(steps / len(batches))
                model.fit(batches, epochs=epochs, shuffle=False, verbose=self.verbose)
        code = model.encode(images[:1])
        if not np.isfinite(code).all():
            raise ValueError("Training diverged. Lower learning_rate in hparams.")
        self.model_, self._n_features_out = model, code.size
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Returns the flattened codes."""
        images = self._images_to_transform(X)
        return self.model_.encode(images).reshape(len(images), -1)
