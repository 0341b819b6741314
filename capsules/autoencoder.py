"""What the models share that draw their images back from masked capsules."""

from typing import Any

import keras
import numpy as np
from keras import ops

from capsules.backend import Tensor, to_numpy
from capsules.base import ImageModel, Tensors
from capsules.hparams import MaskedHParams
from capsules.layers import masks
from capsules.layers.boosting import Boosting
from capsules.layers.decoder import Decoder
from capsules.layers.losses import reconstruction_loss


class Autoencoder(ImageModel):
    """A model with the setting `remake`, and with a `decoder` if that is true."""

    decoder: keras.Layer

    @property
    def code_shape(self) -> tuple[int, int]:
        """(L, D)."""
        raise NotImplementedError

    @property
    def draws_by_class(self) -> bool:
        """Whether the decoder sees only the capsules of an image's classes."""
        raise NotImplementedError

    def drawn(self, masked: Tensor, outputs: Tensors) -> Tensor:
        """[B, L, D] → [B, H, W, C]. `outputs` are the encoder's, or empty for bare codes."""
        return self.decoder(masked)

    @property
    def can_decode(self) -> bool:
        return vars(self.hparams)["remake"]

    def reconstruction_error(self, batch: Tensors, outputs: Tensors) -> Tensor:
        """Squared, and summed over the pixels and over any overlapping objects: [B]."""
        if "parts" not in batch or not self.draws_by_class:
            return reconstruction_loss(batch["images"], outputs["reconstruction"])
        # Each object is drawn from the capsule of its own class.
        latent, errors = outputs["latent"], []
        parts, labels = (ops.unstack(batch[key], axis=1) for key in ("parts", "labels"))
        for part, label in zip(parts, labels, strict=True):
            mask = masks.multi_hot(label, latent.shape[1], latent.dtype)
            errors.append(reconstruction_loss(part, self.drawn(mask[..., None] * latent, outputs)))
        return sum(errors)

    def decode(self, capsules: Any) -> np.ndarray:
        """Draws [N, H, W, C] from capsules [N, L, D]. The decoder expects them masked."""
        if not self.can_decode:
            raise ValueError("This model has no decoder, since remake is false.")
        if not self.built:
            raise ValueError("This model has seen no image yet: fit it first.")
        capsules = to_numpy(capsules).astype(self.variable_dtype)
        if capsules.shape[1:] != self.code_shape:
            raise ValueError(
                f"Each code must have the shape {self.code_shape}; got {capsules.shape[1:]}."
            )
        self._fetch_weights()
        pieces = np.array_split(capsules, len(capsules) // 1024 + 1)
        return np.concatenate([to_numpy(self.drawn(piece, {})) for piece in pieces])


class MaskedAutoencoder(Autoencoder):
    """One whose capsules pass a `SparseMask`. With labels, each capsule stands for a class."""

    hparams: MaskedHParams

    @property
    def code_shape(self) -> tuple[int, int]:
        return self.hparams.num_latent_capsules, self.hparams.num_latent_atoms

    @property
    def draws_by_class(self) -> bool:
        return self.hparams.mask_type == "label"

    @property
    def dense_decoder(self) -> Decoder | None:
        return self.decoder if self.hparams.remake else None

    @property
    def can_classify(self) -> bool:
        return not self.hparams.unsupervised

    @property
    def num_classes(self) -> int | None:
        needs_labels = self.can_classify or self.draws_by_class
        return self.hparams.num_latent_capsules if needs_labels else None

    def training_callbacks(self) -> list[keras.callbacks.Callback]:
        is_boosted = self.hparams.boosting and self.hparams.mask_type == "weighted-routing"
        return [Boosting(self.hparams.boost_step)] if is_boosted else []
