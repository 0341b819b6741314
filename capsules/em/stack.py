"""EM routing under the sparse mask, for `SparseCaps(routing_type="em")`."""

import math
from typing import Any

import keras
from keras import ops

from capsules.em.layers import DenseMatrixCaps
from capsules.em.primary import PrimaryMatrixCaps
from capsules.hparams import CapsuleHParams
from capsules.inputs.batches import Tensors
from capsules.layers.sparsity import SparseMask
from capsules.stack import Stack

# EM assigns a child almost wholly to one parent. This lets a boost revive one that has none.
_LEAST_SUPPORT = 0.01


class MatrixStack(Stack):
    """A code is a pose times its activation, and its support is its share of the routed mass."""

    is_squashed = False

    def __init__(self, hparams: CapsuleHParams) -> None:
        super().__init__(hparams)
        hparams.keep_defaults("routing_type=em", "num_prime_atoms", "leaky", "support_grouping")
        if hparams.num_latent_atoms != 16:
            raise ValueError("routing_type=em has 4×4 poses, and needs num_latent_atoms=16.")
        if hparams.routing < 2 and "routing" in hparams.mask_type:
            raise ValueError("After one EM step all supports tie. Set routing to 2 or more.")

    def primary_layer(self, **options: Any) -> keras.Layer:
        return PrimaryMatrixCaps(self.hparams.num_prime_capsules, **options)

    def routed_layer(self, number: int, **options: Any) -> keras.Layer:
        capsules, routing = self.hparams.num_latent_capsules, self.hparams.routing
        return DenseMatrixCaps(capsules, routing=routing, return_coupling=True, **options)

    def support_group(self, number: int) -> int:
        return 1

    def route_and_mask(
        self, layer: keras.Layer, sparse_mask: SparseMask, inputs: Any, **options: Any
    ) -> tuple[Any, Tensors]:
        poses, scores, coupling = layer(inputs)  # μ [B, L, 4, 4], a [B, L] and a_i·R [B, I, L]
        latent = scores[..., None] * ops.reshape(poses, [-1, scores.shape[1], 16])
        mass = ops.sum(coupling, axis=1, keepdims=True)  # r [B, 1, L]
        shares = ops.divide_no_nan(mass, ops.sum(mass, axis=2, keepdims=True))
        # A mask that goes by length must go by a, which is what a matrix capsule has for one.
        _, mask, support = sparse_mask([scores[..., None], shares + _LEAST_SUPPORT], **options)
        outputs = {"latent": latent, "coupling": coupling, "support": support, "mask": mask}
        return (poses, mask * scores), outputs | {"scores": scores}

    def build_level(self, layer: keras.Layer, sparse_mask: SparseMask, input_shape: tuple) -> tuple:
        layer.build(input_shape)
        poses, activations, coupling = layer.compute_output_shape(input_shape)
        sparse_mask.build([poses, coupling])
        return poses, activations

    def sizes(self, primary_shape: tuple) -> tuple[int, int, int]:
        inputs, code = math.prod(primary_shape[1][1:]), 16 * self.hparams.num_latent_capsules
        return 17 * self.hparams.num_prime_capsules, inputs * code, 2 * inputs * code
