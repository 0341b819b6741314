"""Sparse capsules as a scikit-learn transformer."""

from typing import Any

import numpy as np
from keras import ops
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from capsules import checks
from capsules.backend import to_numpy
from capsules.inputs.scikit import ImageTransformer, Shuffled, seeded_initializers
from capsules.model import SparseCaps

_SUPPORT_SAMPLE = 4096
_MODEL_SETTINGS = (
    *("conv_channels", "num_prime_capsules", "num_latent_capsules", "num_latent_atoms"),
    *("mask_type", "learning_rate"),
)


def _support_clues(capsules: np.ndarray) -> np.ndarray:
    """What tells of routing support: each v, and its length before and after the squash."""
    lengths = np.minimum(np.linalg.norm(capsules, axis=2), 1 - 1e-6).astype(np.float64)
    unsquashed = np.sqrt(lengths / (1 - lengths))
    return np.hstack([capsules.reshape(len(capsules), -1), lengths, unsquashed])


class CapsuleTransformer(ImageTransformer):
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
        images = self._images_to_fit(X)
        epochs = checks.count("epochs", self.epochs)
        batch_size = checks.count("batch_size", self.batch_size)

        rng = check_random_state(self.random_state)
        with seeded_initializers(rng.randint(2**31 - 1)):
            settings = {name: getattr(self, name) for name in _MODEL_SETTINGS}
            settings["start_at_mean"] = True
            model = SparseCaps(**settings | (self.hparams or {}))
            model.build(images.shape)
        if model.num_classes is not None or not model.hparams.remake:
            raise ValueError("CapsuleTransformer learns without labels; these settings need them.")
        model.fit(
            Shuffled(images, batch_size, rng), epochs=epochs, shuffle=False, verbose=self.verbose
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
        images = self._images_to_transform(X)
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
