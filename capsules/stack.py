"""The capsule layers that the settings of `SparseCaps` describe, and one step through them."""

import math
from typing import Any

import keras
import tensorflow as tf

from capsules import initializers
from capsules.batches import Tensors
from capsules.em.layers import DenseMatrixCaps
from capsules.em.primary import PrimaryMatrixCaps
from capsules.hparams import CapsuleHParams
from capsules.latent import LatentCaps
from capsules.ops import length
from capsules.primary import PrimaryCaps
from capsules.sparsity import SparseMask

# EM assigns a child almost wholly to one parent. This lets a boost revive one that has none.
_LEAST_EM_SUPPORT = 0.01


def primary_layer(hparams: CapsuleHParams, **options: Any) -> keras.Layer:
    options |= {
        "kernel_size": hparams.prime_kernel_size,
        "strides": hparams.prime_stride,
        "padding": hparams.padding,
    }
    if hparams.routing_type == "em":
        return PrimaryMatrixCaps(hparams.num_prime_capsules, **options)
    return PrimaryCaps(
        hparams.num_prime_capsules,
        hparams.num_prime_atoms,
        leaky=hparams.leaky,
        implementation=hparams.implementation,
        **options,
    )


def routed_layer(hparams: CapsuleHParams, number: int, **options: Any) -> keras.Layer:
    """Latent layer `number`, counted from 1 above the primary capsules."""
    capsules, atoms = hparams.num_latent_capsules, hparams.num_latent_atoms
    options |= {"routing": hparams.routing, "return_coupling": True}
    if hparams.routing_type == "em":
        return DenseMatrixCaps(capsules, **options)
    if number > 1:
        # A vote is then as long as its input. The bias keeps its 0.1, since squash is flat at 0.
        options["kernel_initializer"] = initializers.kernel(stddev=1 / math.sqrt(atoms))
    return LatentCaps(
        capsules, atoms, leaky=hparams.leaky, implementation=hparams.implementation, **options
    )


def mask_layer(hparams: CapsuleHParams, number: int, **options: Any) -> SparseMask:
    has_types = number == 1 and hparams.routing_type == "dynamic"
    # Only the top layer's capsules stand for classes.
    is_open = hparams.mask_type == "label" and number < hparams.num_latent_layers
    return SparseMask(
        hparams.num_prime_capsules if has_types else 1,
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


def build_level(layer: keras.Layer, sparse_mask: SparseMask, input_shape: tuple) -> tuple:
    """Builds a routed layer and its mask. Returns the shape of what they pass upward."""
    layer.build(input_shape)
    *capsules, coupling = layer.compute_output_shape(input_shape)
    sparse_mask.build([capsules[0], coupling])
    return tuple(capsules) if isinstance(layer, DenseMatrixCaps) else capsules[0]


def route_and_mask(
    layer: keras.Layer, sparse_mask: SparseMask, inputs: Any, **options: Any
) -> tuple[Any, Tensors]:
    """Returns the masked capsules for the layer above, and this layer's named outputs."""
    if isinstance(layer, DenseMatrixCaps):
        poses, scores, coupling = layer(inputs)  # μ [B, L, 4, 4], a [B, L] and a_i·R [B, I, L]
        latent = scores[..., None] * tf.reshape(poses, [-1, scores.shape[1], 16])
        mass = tf.reduce_sum(coupling, axis=1, keepdims=True)  # r [B, 1, L]
        shares = tf.math.divide_no_nan(mass, tf.reduce_sum(mass, axis=2, keepdims=True))
        # A mask that goes by length must go by a, which is what a matrix capsule has for one.
        _, mask, support = sparse_mask([scores[..., None], shares + _LEAST_EM_SUPPORT], **options)
        masked = poses, mask * scores
    else:
        latent, coupling = layer(inputs)  # v [B, L, D] and c [B, I, L]
        masked, mask, support = sparse_mask([latent, coupling], **options)
        scores = length(latent)
        # Couplings start at 1 / L, and the mask leaves few inputs. Without this gain each layer
        # would shrink its capsules, and the gradient with them.
        masked *= mask.shape[1] / length(mask)[:, None, None]
    outputs = {"latent": latent, "coupling": coupling, "support": support, "mask": mask}
    return masked, outputs | {"scores": scores}
