"""The capsule layers of Efficient-CapsNet.

Axes: B batch, I input capsules, A their atoms, L output capsules, D their atoms.
"""

import math
from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.layers.ops import length, widen


def exponential_squash(vectors: Tensor) -> Tensor:
    """(1 − e^−|s|)·s / |s| along the last axis. Near 0 it is s itself, and so is its gradient."""
    vectors = widen(vectors)
    norm = length(vectors, keepdims=True)
    # 1 − e^−x = 2t / (1 + t) for t = tanh(x / 2), which keeps the digits of a short vector.
    is_zero, t = ops.equal(norm, 0), ops.tanh(norm / 2)
    gain = 2 * t / (1 + t) / ops.where(is_zero, ops.ones_like(norm), norm)
    return vectors * ops.where(is_zero, ops.ones_like(norm), gain)


@keras.saving.register_keras_serializable(package="capsules")
class DepthwiseCaps(keras.layers.Layer):
    """Primary capsules from a depthwise convolution that leaves one position.

    Args:
        num_atoms: A, which must divide the channels.
        kernel_size: The kernel covers so many of the first rows and columns. By default all.

    Input shape:
        [B, height, width, channels].

    Output shape:
        u [B, channels / A, A], squashed.
    """

    def __init__(
        self, num_atoms: int = 8, *, kernel_size: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_atoms = checks.count("num_atoms", num_atoms)
        self.kernel_size = kernel_size and checks.count("kernel_size", kernel_size)
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple) -> None:
        _, *sides, channels = input_shape
        if None in input_shape[1:] or channels % self.num_atoms:
            raise ValueError(
                f"DepthwiseCaps needs a known size, and channels that num_atoms={self.num_atoms} "
                f"divides; got {input_shape}."
            )
        window = [min(side, self.kernel_size or side) for side in sides]
        self.kernel = self.add_weight((*window, 1, channels), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((channels,), "zeros", name="bias")
        self.input_spec = keras.InputSpec(shape=(None, *sides, channels))

    def call(self, features: Tensor) -> Tensor:
        rows, columns, _, channels = self.kernel.shape
        products = widen(features[:, :rows, :columns] * self.kernel[:, :, 0])
        sums = ops.sum(products, axis=[1, 2]) + widen(self.bias)
        return exponential_squash(
            ops.reshape(sums, [-1, channels // self.num_atoms, self.num_atoms])
        )

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], input_shape[3] // self.num_atoms, self.num_atoms

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_atoms": self.num_atoms, "kernel_size": self.kernel_size}


@keras.saving.register_keras_serializable(package="capsules")
class SelfAttentionCaps(keras.layers.Layer):
    """Routes in one pass: a vote counts as far as the other votes for its parent agree with it.

    With votes û_ij = u_i·W_ji,

        c_ij = softmax_j(û_ij·Σ_k û_kj / √D)
        v_j = exponential_squash(Σ_i (c_ij + b_ji)·û_ij)

    It can stand wherever `LatentCaps` does.

    Args:
        num_capsules: L.
        num_atoms: D.
        return_coupling: Also return c, which `SparseMask` needs.

    Input shape:
        u [B, I, A].

    Output shape:
        v [B, L, D], or (v, c [B, I, L]). Both stay float32 under mixed precision.
    """

    def __init__(
        self,
        num_capsules: int = 10,
        num_atoms: int = 16,
        *,
        return_coupling: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_capsules = checks.count("num_capsules", num_capsules)
        self.num_atoms = checks.count("num_atoms", num_atoms)
        self.return_coupling = bool(return_coupling)
        self.input_spec = keras.InputSpec(ndim=3)

    def build(self, input_shape: tuple) -> None:
        _, count, atoms = input_shape
        if count is None or atoms is None:
            raise ValueError(
                f"SelfAttentionCaps needs known input capsules and atoms; got {input_shape}."
            )
        shape = (self.num_capsules, count, atoms, self.num_atoms)
        self.kernel = self.add_weight(shape, "he_normal", name="kernel")  # W
        self.prior = self.add_weight(shape[:2], "zeros", name="prior", autocast=False)  # b
        self.input_spec = keras.InputSpec(shape=(None, count, atoms))

    def call(self, inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        votes = widen(ops.einsum("bia,liad->blid", inputs, self.kernel))  # û [B, L, I, D]
        agreement = ops.sum(votes * ops.sum(votes, axis=2, keepdims=True), axis=3)  # [B, L, I]
        coupling = ops.softmax(agreement / math.sqrt(self.num_atoms), axis=1)  # c [B, L, I]
        outputs = exponential_squash(ops.sum((coupling + self.prior)[..., None] * votes, axis=2))
        return (outputs, ops.transpose(coupling, (0, 2, 1))) if self.return_coupling else outputs

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, count, _ = input_shape
        outputs = (batch, self.num_capsules, self.num_atoms)
        return (outputs, (batch, count, self.num_capsules)) if self.return_coupling else outputs

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_capsules": self.num_capsules,
            "num_atoms": self.num_atoms,
            "return_coupling": self.return_coupling,
        }
