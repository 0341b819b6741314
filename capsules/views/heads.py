"""From a grid [B, G, G, F] to `capsules` [B, L, D]: by routing, or by its control, an MLP."""

import math
from typing import Any

import keras
from keras import ops

from capsules.backend import Tensor
from capsules.inputs.batches import Tensors
from capsules.layers.latent import LatentCaps
from capsules.layers.ops import squash, widen
from capsules.layers.sparsity import SparseMask
from capsules.views.hparams import ViewHParams

# So few unit inputs would agree too faintly for routing to choose among the capsules.
_PRIMARY_GAIN = 3
_HIDDEN_UNITS = 512


def _dense(units: int, **options: Any) -> keras.Layer:
    start = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
    return keras.layers.Dense(units, kernel_initializer=start, **options)


class CapsuleHead(keras.layers.Layer):
    """Each cell is one primary capsule, u_i = squash(A·cell_i), and is routed and masked."""

    def __init__(self, hparams: ViewHParams, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.primary_caps = _dense(hparams.num_prime_atoms, dtype=self.dtype_policy)
        self.latent_caps = LatentCaps(
            hparams.num_latent_capsules,
            hparams.num_latent_atoms,
            routing=hparams.routing,
            return_coupling=True,
            implementation="plain",  # With so few inputs, storing the votes is the quicker.
            bias_initializer="zeros",
            dtype=self.dtype_policy,
        )
        self.sparse_mask = SparseMask(
            1,
            mask_type=hparams.mask_type,
            gamma=hparams.mask_gamma,
            ema_decay=hparams.ema_decay,
            boost_factor=hparams.boost_factor,
            return_details=True,
            dtype=self.dtype_policy,
        )

    def build(self, input_shape: tuple) -> None:
        self.primary_caps.build(input_shape)
        primary = (None, input_shape[1] * input_shape[2], self.primary_caps.units)
        self.latent_caps.build(primary)
        self.sparse_mask.build(self.latent_caps.compute_output_shape(primary))

    def call(self, grids: Tensor, training: bool = False) -> Tensors:
        cells = ops.reshape(grids, [-1, grids.shape[1] * grids.shape[2], grids.shape[3]])
        capsules, coupling = self.latent_caps(_PRIMARY_GAIN * squash(self.primary_caps(cells)))
        _, mask, support = self.sparse_mask([capsules, coupling], training=training)
        return {"capsules": capsules, "mask": mask, "support": support}


class MLPHead(keras.layers.Layer):
    """One hidden layer with batch norm, whose output has the shape of the capsules."""

    def __init__(self, hparams: ViewHParams, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.code_shape = (hparams.num_latent_capsules, hparams.num_latent_atoms)
        self.hidden = _dense(_HIDDEN_UNITS, dtype=self.dtype_policy)
        self.norm = keras.layers.BatchNormalization(momentum=0.9, dtype=self.dtype_policy)
        self.code = _dense(math.prod(self.code_shape), dtype=self.dtype_policy)

    def build(self, input_shape: tuple) -> None:
        self.hidden.build((None, math.prod(input_shape[1:])))
        self.norm.build((None, _HIDDEN_UNITS))
        self.code.build((None, _HIDDEN_UNITS))

    def call(self, grids: Tensor, training: bool = False) -> Tensors:
        hidden = self.hidden(ops.reshape(grids, [-1, math.prod(grids.shape[1:])]))
        code = self.code(ops.relu(self.norm(hidden, training=training)))
        return {"capsules": ops.reshape(widen(code), [-1, *self.code_shape])}
