"""The supervised network with self-attention routing."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules.autoencoder import Autoencoder
from capsules.backend import Tensor, dtype_of, uniform_at
from capsules.base import Tensors
from capsules.efficient import augment
from capsules.efficient.hparams import EfficientHParams
from capsules.efficient.layers import DepthwiseCaps, SelfAttentionCaps
from capsules.efficient.stem import Standardizer, Stem
from capsules.layers import masks
from capsules.layers.decoder import Decoder, kernel_entries
from capsules.layers.losses import margin_loss
from capsules.layers.ops import length
from capsules.outputs import LATENT, RECONSTRUCTION, Output, Role

_MOVES = {"digits": augment.vary_digits, "objects": augment.shift_objects}
_OUTPUTS = {
    "latent": LATENT,
    "scores": Output("classes", "The length of each class's capsule.", Role.SCORES),
    "coupling": Output("inputs, classes", "The share c of each input, by class.", Role.BULKY),
}


@keras.saving.register_keras_serializable(package="capsules")
class EfficientCapsNet(Autoencoder):
    """Convolutions → depthwise primary capsules → self-attention routing → decoder.

    >>> images, labels = np.zeros((8, 28, 28), "uint8"), np.arange(8)
    >>> model = EfficientCapsNet(conv_channels=(4, 4, 4, 16), remake=False)
    >>> history = model.fit(images, labels, verbose=0)
    >>> model.encode(images).shape
    (8, 10, 16)

    Args:
        **settings: Any field of `capsules.efficient.hparams.EfficientHParams`, and Keras's
            `name`, `dtype` and `trainable`.

    Input shape:
        [B, height, width, channels], or without the last axis for one channel.

    Output shape:
        A dictionary of `latent` (v) [B, classes, D], `scores` (|v|) [B, classes], and
        `reconstruction`, like the input. `activations` also gives `coupling` [B, I, classes].
    """

    hparams_class = EfficientHParams
    hparams: EfficientHParams

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        hparams, policy = self.hparams, self.dtype_policy
        self.standardizer = Standardizer(dtype=self.variable_dtype, name="standardizer")
        self.stem = Stem(hparams, dtype=policy, name="stem")
        self.primary_caps = DepthwiseCaps(
            hparams.num_prime_atoms,
            kernel_size=hparams.prime_kernel_size,
            dtype=policy,
            name="primary_caps",
        )
        self.class_caps = SelfAttentionCaps(
            *self.code_shape, return_coupling=True, dtype=policy, name="class_caps"
        )

    def encoder_outputs(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        x = self.standardizer(images)
        if training and self.hparams.augment in ("objects", "light"):
            x = augment.relight(x, self._noise(images))
        latent, coupling = self.class_caps(self.primary_caps(self.stem(x, training=training)))
        return {"latent": latent, "scores": length(latent), "coupling": coupling}

    def forward(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        outputs = self.encoder_outputs(images, labels, training)
        if self.hparams.remake:
            scores = outputs["scores"]
            if labels is None:
                mask = masks.winners(scores)
            else:
                mask = masks.multi_hot(labels, self.num_classes, scores.dtype)
            outputs["reconstruction"] = self.decoder(mask[..., None] * outputs["latent"])
        return outputs

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        targets = masks.multi_hot(batch["labels"], self.num_classes, outputs["scores"].dtype)
        # The authors sum over the classes, and have no factor of ½.
        margin = 2 * self.num_classes * margin_loss(targets, outputs["scores"])
        if not self.hparams.remake:
            return {"loss": margin}
        error = self.reconstruction_error(batch, outputs)
        values = math.prod(batch["parts" if "parts" in batch else "images"].shape[1:])
        loss = margin + self.hparams.balance_factor * error / values
        return {"classification": margin, "reconstruction": error, "loss": loss}

    def _noise(self, images: Tensor) -> Tensor:
        """The step is the seed, so that a resumed run draws the same."""
        shape = ops.shape(images)[0], augment.NOISE
        return uniform_at(self.steps_taken(), shape, 1, dtype_of(images))

    def augmented(self, batch: Tensors) -> Tensors:
        vary = _MOVES.get(self.hparams.augment)
        if vary is None or "parts" in batch:  # Parts would no longer match their image.
            return batch
        return batch | {"images": vary(batch["images"], self._noise(batch["images"]))}

    def before_training(self, sample: Callable[[], np.ndarray]) -> None:
        if self.hparams.standardize and not (self.built and self.standardizer.is_adapted):
            images = self._as_input(sample())
            self.standardizer.adapt(images)

    @property
    def declared_outputs(self) -> dict[str, Output]:
        return _OUTPUTS | ({"reconstruction": RECONSTRUCTION} if self.hparams.remake else {})

    @property
    def num_classes(self) -> int:
        return self.hparams.num_classes

    @property
    def code_shape(self) -> tuple[int, int]:
        return self.num_classes, self.hparams.num_latent_atoms

    @property
    def draws_by_class(self) -> bool:
        return True

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        shape: tuple = (None, *image_shape)
        self.standardizer.build(shape)
        for layer in (self.stem, self.primary_caps, self.class_caps):
            layer.build(shape)
            shape = layer.compute_output_shape(shape)
        if self.hparams.remake:
            self.decoder = Decoder(
                image_shape, self.hparams.decoder_units, dtype=self.dtype_policy, name="decoder"
            )
            self.decoder.build((None, *self.code_shape))

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        maps = [math.prod(shape[1:]) for shape in self.stem.shapes((None, *image_shape))]
        widths = [math.prod(self.code_shape), *self.hparams.decoder_units, math.prod(image_shape)]
        decoder = self.hparams.remake * kernel_entries(widths)
        return 4 * (10 * (maps[-1] + decoder) + batch_size * 8 * sum(maps))
