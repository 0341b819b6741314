"""The capsule autoencoder of the paper, in its sparse, dense and supervised forms."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from capsules import checks, initializers, masks, stack
from capsules.base import ImageModel, Tensors
from capsules.callbacks import Boosting
from capsules.decoder import Decoder
from capsules.hparams import CapsuleHParams
from capsules.latent import LatentCaps
from capsules.losses import CLASS_LOSSES, reconstruction_loss
from capsules.primary import PrimaryCaps
from capsules.sparsity import SparseMask


@keras.saving.register_keras_serializable(package="capsules")
class SparseCaps(ImageModel):
    """Convolution → primary capsules → latent capsules → sparse mask → decoder.

    The defaults are the paper's sparse, unsupervised model. `mask_type="none"` is its dense
    control. `mask_type="label", unsupervised=False, num_latent_capsules=classes` is the
    supervised network of Sabour, Frosst and Hinton.

    >>> images = np.zeros((8, 28, 28), "uint8")
    >>> model = SparseCaps(conv_channels=8, num_prime_capsules=2)
    >>> history = model.fit(images, verbose=0)
    >>> model.encode(images).shape
    (8, 16, 16)

    Args:
        **settings: Any field of `capsules.hparams.CapsuleHParams`, and Keras's `name`,
            `dtype` and `trainable`.

    Input shape:
        [B, height, width, channels], or without the last axis for one channel.

    Output shape:
        A dictionary of `latent` (v, unmasked) [B, L, D]; `support`, `mask` and `scores` (|v|,
        or EM's activations) [B, L]; and `reconstruction`, like the input. `activations` also
        gives `coupling` [B, I, L]. These are the top layer's. Those of any layers below it end
        in `_1`, `_2`, ….
    """

    hparams_class = CapsuleHParams

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        hparams: CapsuleHParams = self.hparams
        self.conv = keras.layers.Conv2D(
            hparams.conv_channels,
            hparams.conv_kernel_size,
            padding=hparams.padding,
            activation="relu",
            kernel_initializer=initializers.kernel(stddev=0.05),
            bias_initializer=initializers.bias(),
            dtype=self.dtype_policy,
            name="conv",
        )
        policy, top = self.dtype_policy, hparams.num_latent_layers
        self.primary_caps = stack.primary_layer(hparams, dtype=policy, name="primary_caps")
        self.hidden_caps = [
            stack.routed_layer(hparams, n, dtype=policy, name=f"latent_caps_{n}")
            for n in range(1, top)
        ]
        self.hidden_masks = [
            stack.mask_layer(hparams, n, dtype=policy, name=f"sparse_mask_{n}")
            for n in range(1, top)
        ]
        self.latent_caps = stack.routed_layer(hparams, top, dtype=policy, name="latent_caps")
        self.sparse_mask = stack.mask_layer(hparams, top, dtype=policy, name="sparse_mask")

    def levels(self) -> dict[str, tuple[keras.Layer, SparseMask]]:
        """Each routed layer with its mask, from the lowest, by the suffix of its outputs."""
        hidden = enumerate(zip(self.hidden_caps, self.hidden_masks, strict=True), 1)
        return {f"_{n}": level for n, level in hidden} | {"": (self.latent_caps, self.sparse_mask)}

    def encoder_outputs(
        self, images: tf.Tensor, labels: tf.Tensor | None = None, training: bool = False
    ) -> Tensors:
        if type(self.primary_caps) is PrimaryCaps:
            capsules = self.primary_caps._after(self.conv, images)
        else:
            capsules = self.primary_caps(self.conv(images))
        outputs: Tensors = {}
        for suffix, level in self.levels().items():
            capsules, own = stack.route_and_mask(*level, capsules, labels=labels, training=training)
            outputs |= {name + suffix: value for name, value in own.items()}
        return outputs

    def forward(
        self, images: tf.Tensor, labels: tf.Tensor | None = None, training: bool = False
    ) -> Tensors:
        outputs = self.encoder_outputs(images, labels, training)
        if self.hparams.remake:
            outputs["reconstruction"] = self.decoder(outputs["mask"][..., None] * outputs["latent"])
        return outputs

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        hparams, losses = self.hparams, {}
        if hparams.remake:
            losses["reconstruction"] = self._reconstruction_loss(batch, outputs)
        if hparams.unsupervised:
            return losses | {"loss": losses["reconstruction"]}
        scores = outputs["scores"]
        targets = masks.multi_hot(batch["labels"], scores.shape[1], scores.dtype)
        losses["classification"] = CLASS_LOSSES[hparams.loss_type](targets, scores)
        weighted = hparams.balance_factor * losses.get("reconstruction", 0)
        return losses | {"loss": losses["classification"] + weighted}

    def _reconstruction_loss(self, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        if "parts" not in batch or self.hparams.mask_type != "label":
            return reconstruction_loss(batch["images"], outputs["reconstruction"])
        # Overlapping objects: each is drawn from the capsule of its own class.
        latent, errors = outputs["latent"], []
        parts, labels = (tf.unstack(batch[key], axis=1) for key in ("parts", "labels"))
        for part, label in zip(parts, labels, strict=True):
            mask = masks.multi_hot(label, latent.shape[1], latent.dtype)
            errors.append(reconstruction_loss(part, self.decoder(mask[..., None] * latent)))
        return tf.add_n(errors)

    def decode(self, capsules: Any) -> np.ndarray:
        """Draws [N, H, W, C] from capsules [N, L, D]. The decoder expects them masked."""
        if not self.hparams.remake:
            raise ValueError("This model has no decoder, since remake is false.")
        if not self.built:
            raise ValueError("This model has seen no image yet: fit it first.")
        capsules = np.asarray(capsules, self.variable_dtype)
        expected = (self.hparams.num_latent_capsules, self.hparams.num_latent_atoms)
        if capsules.shape[1:] != expected:
            raise ValueError(f"Each code must have the shape {expected}; got {capsules.shape[1:]}.")
        pieces = np.array_split(capsules, len(capsules) // 1024 + 1)
        return np.concatenate([self.decoder(piece) for piece in pieces])

    @property
    def activation_names(self) -> tuple[str, ...]:
        each = ("latent", "coupling", "support", "mask", "scores")
        names = tuple(name + suffix for suffix in self.levels() for name in each)
        return (*names, "reconstruction") if self.hparams.remake else names

    @property
    def num_classes(self) -> int | None:
        needs_labels = not self.hparams.unsupervised or self.hparams.mask_type == "label"
        return self.hparams.num_latent_capsules if needs_labels else None

    def training_callbacks(self) -> list[keras.callbacks.Callback]:
        is_boosted = self.hparams.boosting and self.hparams.mask_type == "weighted-routing"
        return [Boosting(self.hparams.boost_step)] if is_boosted else []

    def before_training(self, sample: Callable[[], np.ndarray]) -> None:
        is_wanted = self.hparams.start_at_mean and self.hparams.remake
        if is_wanted and (not self.built or self.decoder.is_grey):
            images = checks.as_images(sample())
            if not self.built:
                self.build(images.shape)
            self.decoder.start_at_mean(self._prepared(tf.constant(images)).numpy())

    def _gains_from_known_batch(self, batch_size: int) -> bool:
        layers = (layer for layer, _ in self.levels().values())
        return any(isinstance(layer, LatentCaps) and layer._fuses(batch_size) for layer in layers)

    def _shapes(self, image_shape: tuple[int, int, int]) -> tuple[tuple, tuple]:
        """The shapes of the feature map and of the primary capsules."""
        least = self.hparams.conv_kernel_size + self.hparams.prime_kernel_size - 1
        if self.hparams.padding == "valid" and min(image_shape[:2]) < least:
            raise ValueError(
                f"{image_shape[0]}×{image_shape[1]} images are too small for the kernels, which "
                f"need {least}×{least}. Pad or enlarge them, or set padding=same."
            )
        features = self.conv.compute_output_shape((None, *image_shape))
        return features, self.primary_caps.compute_output_shape(features)

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        hparams = self.hparams
        features, capsules = self._shapes(image_shape)
        self.conv.build((None, *image_shape))
        self.primary_caps.build(features)
        for level in self.levels().values():
            capsules = stack.build_level(*level, capsules)
        if hparams.remake:
            self.decoder = Decoder(
                image_shape, hparams.decoder_units, dtype=self.dtype_policy, name="decoder"
            )
            self.decoder.build((None, hparams.num_latent_capsules, hparams.num_latent_atoms))

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        hparams = self.hparams
        features, primary = self._shapes(image_shape)
        is_em = hparams.routing_type == "em"
        inputs, atoms = (math.prod(primary[1][1:]), 17) if is_em else primary[1:]
        code = hparams.num_latent_capsules * hparams.num_latent_atoms
        widths = [code, *hparams.decoder_units, math.prod(image_shape)] if hparams.remake else []
        filters = hparams.num_prime_capsules * atoms
        weights = (
            hparams.prime_kernel_size**2 * hparams.conv_channels * filters
            + inputs * (1 if is_em else atoms) * code
            + (hparams.num_latent_layers - 1) * code**2
            + sum(map(math.prod, itertools.pairwise(widths)))
        )
        routed = code if hparams.implementation == "plain" else 2 * hparams.num_latent_capsules
        routed = 2 * code if is_em else routed
        activations = 8 * math.prod(features[1:]) + 2 * hparams.routing * inputs * routed
        # A weight has a gradient, two moments, and copies in other layouts and for saving.
        return 4 * (10 * weights + batch_size * activations)
