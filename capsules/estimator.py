"""Sparse capsules as a scikit-learn transformer."""

import contextlib
import math
import random
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from capsules import checks
from capsules.backend import to_numpy
from capsules.model import SparseCaps

_SUPPORT_SAMPLE = 4096
_DIMMEST_WHITE = 64  # Fractions that stay below this are on neither scale.
_MODEL_SETTINGS = (
    *("conv_channels", "num_prime_capsules", "num_latent_capsules", "num_latent_atoms"),
    *("mask_type", "learning_rate"),
)


def _range_message(X: np.ndarray) -> str:
    return f"The pixels run from {X.min():g} to {X.max():g}. {checks.PIXEL_RULE}"


def _support_clues(capsules: np.ndarray) -> np.ndarray:
    """What tells of routing support: each v, and its length before and after the squash."""
    lengths = np.minimum(np.linalg.norm(capsules, axis=2), 1 - 1e-6).astype(np.float64)
    unsquashed = np.sqrt(lengths / (1 - lengths))
    return np.hstack([capsules.reshape(len(capsules), -1), lengths, unsquashed])


@contextlib.contextmanager
def _seeded_initializers(seed: int) -> Iterator[None]:
    """Keras seeds its initializers from Python's generator, which is then put back."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


class CapsuleTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learns capsule codes without labels: images → [N, L·D], and back.

    Images are [N, H, W, C], [N, H, W] or flat rows, with pixels from 0 to 1 or from 0 to 255.
    `inverse_transform` returns the layout and the scale that `fit` was given.

    Args:
        image_shape: (H, W) or (H, W, C) of a flat row. By default a grey square.
        epochs: Passes over the images.
        batch_size: Images in a training step.
        conv_channels, num_prime_capsules, num_latent_capsules, num_latent_atoms, mask_type,
        learning_rate: As in `SparseCaps`, whose defaults are the paper's.
        masked: Return mask·v, which is what the decoder was trained on. By default the
            codes are v, as upstream's are, and `inverse_transform` estimates their mask by
            a regression, which makes its images somewhat less exact.
        hparams: Any settings of `SparseCaps`. They override those above.
        random_state: Seeds the weights and the order of the images.
        verbose: As in Keras's `fit`.

    Attributes:
        model_: The trained `SparseCaps`.
    """

    def __init__(
        self,
        *,
        image_shape: tuple[int, ...] | None = None,
        epochs: int = 1,
        batch_size: int = 128,
        conv_channels: int = 256,
        num_prime_capsules: int = 32,
        num_latent_capsules: int = 16,
        num_latent_atoms: int = 16,
        mask_type: str = "weighted-routing",
        learning_rate: float = 0.001,
        masked: bool = False,
        hparams: dict[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.image_shape = image_shape
        self.epochs = epochs
        self.batch_size = batch_size
        self.conv_channels = conv_channels
        self.num_prime_capsules = num_prime_capsules
        self.num_latent_capsules = num_latent_capsules
        self.num_latent_atoms = num_latent_atoms
        self.mask_type = mask_type
        self.learning_rate = learning_rate
        self.masked = masked
        self.hparams = hparams
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> "CapsuleTransformer":
        """Trains a new model on X. The labels y are ignored."""
        checks.not_a_stream(X)
        X = validate_data(self, X, allow_nd=True, dtype=np.float32, ensure_min_samples=2)
        self.sample_shape_ = X.shape[1:]
        self.image_shape_ = self._find_image_shape(X)
        self.scale_ = 255.0 if X.max() > 2 else 1.0
        if self.scale_ == 255 and X.max() < _DIMMEST_WHITE and (X % 1).any():
            raise ValueError(_range_message(X))
        images = self._as_images(X)
        epochs = checks.count("epochs", self.epochs)
        batch_size = checks.count("batch_size", self.batch_size)

        rng = check_random_state(self.random_state)
        with _seeded_initializers(rng.randint(2**31 - 1)):
            settings = {name: getattr(self, name) for name in _MODEL_SETTINGS}
            settings["start_at_mean"] = True
            model = SparseCaps(**settings | (self.hparams or {}))
            model.build(images.shape)
        if model.num_classes is not None or not model.hparams.remake:
            raise ValueError("CapsuleTransformer learns without labels; these settings need them.")
        model.fit(
            _Shuffled(images, batch_size, rng), epochs=epochs, shuffle=False, verbose=self.verbose
        )

        # The mask comes from the couplings, which a code no longer holds.
        sample = images[rng.permutation(len(images))[:_SUPPORT_SAMPLE]]
        outputs = model.activations(sample, ["latent", "support"])
        if not np.isfinite(outputs["latent"]).all():
            raise ValueError("Training diverged. Lower learning_rate.")
        self.model_, self._n_features_out = model, outputs["latent"][0].size
        self.support_model_ = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 7)))
        self.support_model_.fit(_support_clues(outputs["latent"]), outputs["support"])
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Returns the flattened codes [N, L·D]."""
        check_is_fitted(self, "model_")
        if hasattr(checks.not_a_stream(X), "columns"):  # They must be fit's, in fit's order.
            validate_data(self, X, reset=False, skip_check_array=True)
        images = self._as_images(check_array(X, allow_nd=True, dtype=np.float32))
        outputs = self.model_.activations(images, ["latent", "mask"])
        codes = outputs["latent"] * outputs["mask"][..., None] if self.masked else outputs["latent"]
        return codes.reshape(len(codes), -1)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Draws an image from each code."""
        check_is_fitted(self, "model_")
        codes = check_array(X, dtype=np.float32)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(f"A code has {self._n_features_out} values; got {codes.shape[1]}.")
        capsules = codes.reshape(len(codes), -1, self.model_.hparams.num_latent_atoms)
        if not self.masked:
            support = self.support_model_.predict(_support_clues(capsules))
            support = ops.convert_to_tensor(support.reshape(len(capsules), -1), "float32")
            mask = self.model_.sparse_mask.mask_of(capsules, support)
            capsules = capsules * to_numpy(mask)[..., None]
        return self.scale_ * self.model_.decode(capsules).reshape(-1, *self.sample_shape_)

    def _find_image_shape(self, X: np.ndarray) -> tuple[int, ...]:
        if self.image_shape is not None:
            return tuple(self.image_shape)
        if X.ndim > 2:
            return X.shape[1:]
        side = math.isqrt(X.shape[1])
        if side * side != X.shape[1]:
            raise ValueError(f"Rows of {X.shape[1]} values are no square. Pass image_shape.")
        return side, side

    def _as_images(self, X: np.ndarray) -> np.ndarray:
        shape = self.image_shape_
        if X.shape[1:] != (math.prod(shape),) and (*X.shape[1:], 1)[:3] != (*shape, 1)[:3]:
            raise ValueError(f"Expected images of shape {shape}, or flat rows; got {X.shape[1:]}.")
        # Before the division, which would bring standardized values within the range.
        if X.min() < checks.PIXEL_RANGE[0]:
            raise ValueError(_range_message(X))
        if self.scale_ == 255 and 0 < X.max() <= 1:
            raise ValueError("These pixels are out of 1, and fit's were out of 255. Scale alike.")
        return checks.as_images(X.reshape(-1, *self.image_shape_) / self.scale_)


class _Shuffled(keras.utils.PyDataset):
    """Batches in a new order each epoch, drawn from the transformer's own generator."""

    def __init__(self, images: np.ndarray, batch_size: int, rng: np.random.RandomState) -> None:
        super().__init__()
        self.images, self.batch_size, self.rng = images, batch_size, rng
        self.on_epoch_end()

    def on_epoch_end(self) -> None:
        self.order = self.rng.permutation(len(self.images))

    def __len__(self) -> int:
        return math.ceil(len(self.images) / self.batch_size)

    def __getitem__(self, index: int) -> tuple[np.ndarray]:
        return (self.images[self.order[index * self.batch_size :][: self.batch_size]],)
