"""The capsule autoencoder of the paper, in its sparse, dense and supervised forms."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from capsules.autoencoder import MaskedAutoencoder
from capsules.backend import Tensor
from capsules.base import Tensors
from capsules.em.stack import MatrixStack
from capsules.hparams import CapsuleHParams
from capsules.layers import initializers, masks
from capsules.layers.decoder import Decoder, kernel_entries
from capsules.layers.losses import CLASS_LOSSES
from capsules.layers.primary import primary_capsules
from capsules.layers.sparsity import SparseMask
from capsules.outputs import LATENT, RECONSTRUCTION, Output, Role
from capsules.stack import Stack

STACKS = {"dynamic": Stack, "em": MatrixStack}  # By `routing_type`.

_LEVEL_OUTPUTS = {
    "latent": LATENT,
    "mask": Output("capsules", "How much of each capsule is passed on.", Role.CODE),
    "support": Output("capsules", "What routing gave each capsule, before its boost.", Role.CODE),
    "scores": Output("capsules", "Each capsule's activation: |v| for a vector.", Role.SCORES),
    "coupling": Output("inputs, capsules", "The share c of each input, by capsule.", Role.BULKY),
}


@keras.saving.register_keras_serializable(package="capsules")
class SparseCaps(MaskedAutoencoder):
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
    hparams: CapsuleHParams

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        hparams = self.hparams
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
        self.stack = stack = STACKS[hparams.routing_type](hparams)
        policy, top = self.dtype_policy, hparams.num_latent_layers
        self.primary_caps = stack.primary_layer(
            kernel_size=hparams.prime_kernel_size,
            strides=hparams.prime_stride,
            padding=hparams.padding,
            dtype=policy,
            name="primary_caps",
        )
        self.hidden_caps = [
            stack.routed_layer(n, dtype=policy, name=f"latent_caps_{n}") for n in range(1, top)
        ]
        self.hidden_masks = [
            stack.mask_layer(n, dtype=policy, name=f"sparse_mask_{n}") for n in range(1, top)
        ]
        self.latent_caps = stack.routed_layer(top, dtype=policy, name="latent_caps")
        self.sparse_mask = stack.mask_layer(top, dtype=policy, name="sparse_mask")

    def levels(self) -> dict[str, tuple[keras.Layer, SparseMask]]:
        """Each routed layer with its mask, from the lowest, by the suffix of its outputs."""
        hidden = enumerate(zip(self.hidden_caps, self.hidden_masks, strict=True), 1)
        return {f"_{n}": level for n, level in hidden} | {"": (self.latent_caps, self.sparse_mask)}

    def encoder_outputs(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        capsules = primary_capsules(self.conv, self.primary_caps, images)  # u [B, I, A]
        outputs: Tensors = {}
        for suffix, (layer, sparse_mask) in self.levels().items():
            capsules, own = self.stack.route_and_mask(
                layer, sparse_mask, capsules, labels=labels, training=training
            )
            outputs |= {name + suffix: value for name, value in own.items()}
        return outputs

    def forward(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        outputs = self.encoder_outputs(images, labels, training)
        if self.hparams.remake:
            outputs["reconstruction"] = self.decoder(outputs["mask"][..., None] * outputs["latent"])
        return outputs

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        hparams, losses = self.hparams, {}
        if hparams.remake:
            losses["reconstruction"] = self.reconstruction_error(batch, outputs)
        if hparams.unsupervised:
            return losses | {"loss": losses["reconstruction"]}
        scores = outputs["scores"]
        targets = masks.multi_hot(batch["labels"], scores.shape[1], scores.dtype)
        losses["classification"] = CLASS_LOSSES[hparams.loss_type](targets, scores)
        weighted = hparams.balance_factor * losses.get("reconstruction", 0)
        return losses | {"loss": losses["classification"] + weighted}

    @property
    def declared_outputs(self) -> dict[str, Output]:
        outputs = dict(_LEVEL_OUTPUTS)
        for suffix in filter(None, self.levels()):
            for name, output in _LEVEL_OUTPUTS.items():
                role = Role.BULKY if output.role is Role.BULKY else Role.DETAIL
                outputs[name + suffix] = output._replace(role=role)
        return outputs | ({"reconstruction": RECONSTRUCTION} if self.hparams.remake else {})

    def sparse_masks(self) -> dict[str, SparseMask]:
        return {suffix: sparse_mask for suffix, (_, sparse_mask) in self.levels().items()}

    def before_training(self, sample: Callable[[], np.ndarray]) -> None:
        is_wanted = self.hparams.start_at_mean and self.hparams.remake
        if is_wanted and (not self.built or self.decoder.is_grey):
            images = self._as_input(sample())
            self.decoder.start_at_mean(images)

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
            capsules = self.stack.build_level(*level, capsules)
        if hparams.remake:
            self.decoder = Decoder(
                image_shape, hparams.decoder_units, dtype=self.dtype_policy, name="decoder"
            )
            self.decoder.build((None, hparams.num_latent_capsules, hparams.num_latent_atoms))

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        hparams = self.hparams
        features, primary = self._shapes(image_shape)
        filters, routing_weights, routed = self.stack.sizes(primary)
        code = hparams.num_latent_capsules * hparams.num_latent_atoms
        widths = [code, *hparams.decoder_units, math.prod(image_shape)] if hparams.remake else []
        weights = (
            hparams.prime_kernel_size**2 * hparams.conv_channels * filters
            + routing_weights
            + (hparams.num_latent_layers - 1) * code**2
            + kernel_entries(widths)
        )
        activations = 8 * math.prod(features[1:]) + 2 * hparams.routing * routed
        # A weight has a gradient, two moments, and copies in other layouts and for saving.
        return 4 * (10 * weights + batch_size * activations)
