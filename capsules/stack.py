"""The capsule layers that the settings of `SparseCaps` describe, and one step through them."""

import math
from typing import Any, ClassVar

import keras

from capsules.hparams import CapsuleHParams
from capsules.inputs.batches import Tensors
from capsules.layers import initializers
from capsules.layers.latent import LatentCaps
from capsules.layers.ops import length
from capsules.layers.primary import PrimaryCaps
from capsules.layers.sparsity import SparseMask


class Stack:
    """The paper's: vector capsules, routed by agreement. Another routing is a subclass.

    Routed layers are counted from 1, above the primary capsules.
    """

    # Whether a capsule is a squashed vector, whose length is its activation.
    is_squashed: ClassVar[bool] = True

    def __init__(self, hparams: CapsuleHParams) -> None:
        self.hparams = hparams

    def primary_layer(self, **options: Any) -> keras.Layer:
        hparams = self.hparams
        return PrimaryCaps(
            hparams.num_prime_capsules,
            hparams.num_prime_atoms,
            leaky=hparams.leaky,
            implementation=hparams.implementation,
            **options,
        )

    def routed_layer(self, number: int, **options: Any) -> keras.Layer:
        hparams = self.hparams
        if number > 1:
            # A vote is then as long as its input. The bias keeps its 0.1: squash is flat at 0.
            stddev = 1 / math.sqrt(hparams.num_latent_atoms)
            options["kernel_initializer"] = initializers.kernel(stddev=stddev)
        return LatentCaps(
            hparams.num_latent_capsules,
            hparams.num_latent_atoms,
            routing=hparams.routing,
            leaky=hparams.leaky,
            return_coupling=True,
            implementation=hparams.implementation,
            **options,
        )

    def mask_layer(self, number: int, **options: Any) -> SparseMask:
        hparams = self.hparams
        # Only the top layer's capsules stand for classes.
        is_open = hparams.mask_type == "label" and number < hparams.num_latent_layers
        return SparseMask(
            self.support_group(number),
            mask_type="none" if is_open else hparams.mask_type,
            support_grouping=hparams.support_grouping,
            gamma=hparams.mask_gamma,
            ema_decay=hparams.ema_decay,
            boost_factor=hparams.boost_factor,
            target_min_freq=hparams.target_min_freq,
            target_max_freq=hparams.target_max_freq,
            return_details=True,
            **options,
        )

    def support_group(self, number: int) -> int:
        """How many of a layer's inputs share one term of its support."""
        return self.hparams.num_prime_capsules if number == 1 else 1

    def route_and_mask(
        self, layer: keras.Layer, sparse_mask: SparseMask, inputs: Any, **options: Any
    ) -> tuple[Any, Tensors]:
        """Returns the masked capsules for the layer above, and this layer's named outputs."""
        latent, coupling = layer(inputs)  # v [B, L, D] and c [B, I, L]
        masked, mask, support = sparse_mask([latent, coupling], **options)
        # Couplings start at 1 / L, and the mask leaves few inputs. Without this gain each layer
        # would shrink its capsules, and the gradient with them.
        masked = masked * (mask.shape[1] / length(mask)[:, None, None])
        outputs = {"latent": latent, "coupling": coupling, "support": support, "mask": mask}
        return masked, outputs | {"scores": length(latent)}

    def build_level(self, layer: keras.Layer, sparse_mask: SparseMask, input_shape: tuple) -> tuple:
        """Builds a routed layer and its mask. Returns the shape of what they pass upward."""
        layer.build(input_shape)
        capsules, coupling = layer.compute_output_shape(input_shape)
        sparse_mask.build([capsules, coupling])
        return capsules

    def sizes(self, primary_shape: tuple) -> tuple[int, int, int]:
        """The primary filters, the first routed layer's weights, and its values for an image."""
        hparams, (_, inputs, atoms) = self.hparams, primary_shape
        code = hparams.num_latent_capsules * hparams.num_latent_atoms
        held = code if hparams.implementation == "plain" else 2 * hparams.num_latent_capsules
        return hparams.num_prime_capsules * atoms, inputs * atoms * code, inputs * held
