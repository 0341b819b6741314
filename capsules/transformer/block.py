"""One block of the capsule transformer.

Axes: B batch, P child types, A their atoms, G positions, L parents, D their atoms. Capsules are
the columns of one matrix, [atoms, count], since a CPU is slow along a short last axis.

The MLPs, the self-attention and the answers all start by adding nothing, which a short run needs.
"""

import math
from typing import Any

import keras
from keras import ops

from capsules.backend import Tensor
from capsules.layers.routing import couple

_EPSILON = 1e-5


class Norm(keras.layers.Layer):
    """Layer norm over the atoms of [atoms, count]."""

    def build(self, input_shape: tuple) -> None:
        self.gain = self.add_weight((input_shape[0], 1), "ones", name="gain")
        self.bias = self.add_weight((input_shape[0], 1), "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        centred = x - ops.mean(x, axis=0, keepdims=True)
        variance = ops.mean(ops.square(centred), axis=0, keepdims=True)
        return centred * ops.rsqrt(variance + _EPSILON) * self.gain + self.bias


class MLP(keras.layers.Layer):
    """x + MLP(LN x) for each capsule of [atoms, count], twice as wide as the atoms."""

    def build(self, input_shape: tuple) -> None:
        atoms = input_shape[0]
        self.norm = Norm(dtype=self.dtype_policy)
        self.norm.build(input_shape)
        self.up = self.add_weight((2 * atoms, atoms), "glorot_uniform", name="up")
        self.up_bias = self.add_weight((2 * atoms, 1), "zeros", name="up_bias")
        self.down = self.add_weight((atoms, 2 * atoms), "zeros", name="down")

    def call(self, x: Tensor) -> Tensor:
        hidden = ops.gelu(ops.matmul(self.up, self.norm(x)) + self.up_bias, approximate=True)
        return x + ops.matmul(self.down, hidden)


class SelfAttention(keras.layers.Layer):
    """z + attention(LN z) among each image's parents, for z [D, B·L]."""

    def __init__(self, parents: int, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.parents, self.heads = parents, heads

    def build(self, input_shape: tuple) -> None:
        atoms = input_shape[0]
        self.norm = Norm(dtype=self.dtype_policy)
        self.norm.build(input_shape)
        self.inward = self.add_weight((3 * atoms, atoms), "glorot_uniform", name="inward")
        self.outward = self.add_weight((atoms, atoms), "zeros", name="outward")

    def call(self, z: Tensor) -> Tensor:
        width = z.shape[0] // self.heads
        projected = ops.transpose(ops.matmul(self.inward, self.norm(z)))
        projected = ops.reshape(projected, [-1, self.parents, 3 * self.heads, width])
        # Each is [B, heads, L, width].
        query, key, value = ops.split(ops.swapaxes(projected, 1, 2), 3, axis=1)
        shares = ops.softmax(ops.matmul(query, ops.swapaxes(key, 2, 3)) / math.sqrt(width))
        mixed = ops.transpose(ops.matmul(shares, value), (1, 3, 0, 2))
        return z + ops.matmul(self.outward, ops.reshape(mixed, [z.shape[0], -1]))


class Block(keras.layers.Layer):
    """The parents z [D, B·L] confer, compete for the children x [A, B·P·G], and answer them.

    The votes û_ij = y_i·W_pj are never formed. A logit û_ij·q_j is y_i·(W_pj·q_j), and a sum of
    votes is the vote of the summed y.
    """

    def __init__(
        self, parents: int, heads: int, is_uniform: bool, is_last: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.parents, self.is_uniform, self.is_last = parents, is_uniform, is_last
        policy = self.dtype_policy
        self.attention = SelfAttention(parents, heads, dtype=policy)
        self.child_norm, self.parent_mlp = Norm(dtype=policy), MLP(dtype=policy)
        if not is_uniform:
            self.query_norm = Norm(dtype=policy)
        if not is_last:
            self.answer_norm, self.child_mlp = Norm(dtype=policy), MLP(dtype=policy)

    def build(self, x_shape: tuple, z_shape: tuple, share_shape: tuple) -> None:
        types, parents, atoms, parent_atoms = share_shape[1], self.parents, x_shape[0], z_shape[0]
        self.attention.build(z_shape)
        self.child_norm.build(x_shape)
        self.parent_mlp.build(z_shape)
        spread = keras.initializers.RandomNormal(stddev=1 / math.sqrt(atoms + 2))
        self.votes = self.add_weight((types, parents, atoms + 2, parent_atoms), spread, name="W")
        if not self.is_uniform:
            self.query_norm.build(z_shape)
            self.query = self.add_weight((parent_atoms, parent_atoms), "glorot_uniform", name="Q")
        if not self.is_last:
            self.answer_norm.build(z_shape)
            self.child_mlp.build(x_shape)
            self.answers = self.add_weight((types, parents, parent_atoms, atoms), "zeros", name="U")

    def call(
        self, x: Tensor, z: Tensor, share: Tensor, places: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Takes a_i / Σa [B, P, 1, G] and places [B, P, 2, G]. Returns x, z and c [B, P, L, G]."""
        (_, types, _, positions), atoms, parent_atoms = ops.shape(share), x.shape[0], z.shape[0]
        z = self.attention(z)

        normed = ops.reshape(self.child_norm(x), [atoms, -1, types, positions])
        y = ops.concatenate([ops.transpose(normed, (1, 2, 0, 3)), places], 2)  # [B, P, A + 2, G]
        if self.is_uniform:
            coupling = ops.repeat(ops.ones_like(share) / self.parents, self.parents, axis=2)
        else:
            q = ops.matmul(self.query, self.query_norm(z)) / math.sqrt(parent_atoms)
            keys = ops.einsum("plad,bld->bpla", self.votes, self._by_image(q))
            coupling = couple(ops.matmul(keys, y), axis=2, leaky=False)

        gathered = ops.matmul(coupling, ops.swapaxes(share * y, 2, 3))  # [B, P, L, A + 2]
        votes = ops.einsum("bpla,plad->dbl", gathered, self.votes)
        z = self.parent_mlp(z + self.parents * ops.reshape(votes, [parent_atoms, -1]))

        if not self.is_last:
            normed = self._by_image(self.answer_norm(z))
            answers = ops.matmul(ops.einsum("bld,plda->bpal", normed, self.answers), coupling)
            x = self.child_mlp(x + ops.reshape(ops.transpose(answers, (2, 0, 1, 3)), [atoms, -1]))
        return x, z, coupling

    def _by_image(self, z: Tensor) -> Tensor:
        """[D, B·L] → [B, L, D]. TFLite's converter crashes on an einsum of [D, B, L]."""
        return ops.reshape(ops.transpose(z), [-1, self.parents, z.shape[0]])
