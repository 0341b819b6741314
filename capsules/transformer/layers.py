"""From a grid of capsules of any size to a fixed number of them."""

import math
from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.layers.ops import length, squash, widen
from capsules.transformer import frames
from capsules.transformer.block import Block

_TINY = 1e-6


@keras.saving.register_keras_serializable(package="capsules")
class CapsuleBlocks(keras.layers.Layer):
    """Blocks in which L parents z compete for a grid of children x, by attention.

    A child i of type p has the presence a_i = |u_i|, and starts as x_i = u_i. The parents start
    from a learned table. With LN for layer norm, each block does

        z += self-attention(LN z)
        y_i = (LN x_i, row, column),  û_ij = y_i·W_pj,  q_j = LN(z_j)·Q
        c_ij = softmax_j(û_ij·q_j / √D)
        z_j += L·Σ_i a_i·c_ij·û_ij / Σ_i a_i,  then z += MLP(LN z)
        x_i += Σ_j c_ij·LN(z_j)·U_pj,  then x += MLP(LN x), except in the last block

    and v = squash(z·O). No weight depends on the size of the grid, and no vote is stored.

    Args:
        num_capsules: L.
        num_atoms: D.
        num_blocks: How many blocks.
        num_heads: Of the parents' self-attention. It must divide D.
        centre: Measure rows and columns from the mean of the presence, in two of its standard
            deviations, so that moving the object changes nothing. If not, the grid's edges are ±1.
        uniform: Give every parent the same share of each child. This is a control.
        return_coupling: Also return the last block's a_i·c_ij / Σa, for `SparseMask(1)`.

    Input shape:
        u [B, rows, columns, P, A], squashed.

    Output shape:
        v [B, L, D], or (v, [B, P·rows·columns, L]). Both stay float32 under mixed precision.
    """

    def __init__(
        self,
        num_capsules: int = 16,
        num_atoms: int = 16,
        *,
        num_blocks: int = 3,
        num_heads: int = 2,
        centre: bool = True,
        uniform: bool = False,
        return_coupling: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.num_capsules = checks.count("num_capsules", num_capsules)
        self.num_atoms = checks.count("num_atoms", num_atoms)
        self.num_blocks = checks.count("num_blocks", num_blocks)
        self.num_heads = checks.count("num_heads", num_heads)
        if self.num_atoms % self.num_heads:
            raise ValueError(f"num_heads={num_heads} must divide the {num_atoms} atoms.")
        self.centre, self.uniform = bool(centre), bool(uniform)
        self.return_coupling = bool(return_coupling)
        # Half precision would lose a child's share of a large grid.
        self.blocks = [
            Block(
                num_capsules,
                num_heads,
                self.uniform,
                number == num_blocks,
                dtype=self.variable_dtype,
            )
            for number in range(1, num_blocks + 1)
        ]
        self.input_spec = keras.InputSpec(ndim=5)

    def build(self, input_shape: tuple) -> None:
        *_, types, atoms = input_shape
        if types is None or atoms is None:
            raise ValueError(f"CapsuleBlocks needs known types and atoms; got {input_shape}.")
        parents = (self.num_atoms, self.num_capsules)
        spread = keras.initializers.RandomNormal(stddev=0.1)
        self.table = self.add_weight(parents, spread, name="table", autocast=False)
        # Each block adds to z, and a long capsule would start on the flat end of the squash.
        faint = keras.initializers.RandomNormal(stddev=0.5 / self.num_atoms / self.num_blocks**0.5)
        square = (self.num_atoms, self.num_atoms)
        self.outward = self.add_weight(square, faint, name="O", autocast=False)
        for block in self.blocks:
            block.build((atoms, None), (self.num_atoms, None), (None, types, 1, None))
        self.input_spec = keras.InputSpec(shape=(None, None, None, types, atoms))

    def route(self, x: Tensor, presence: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """x [A, B, P, G], a [B, P, G] and places [B, 2, G] → v and the last c [B, P, L, G]."""
        share = _shares(presence)
        places = ops.repeat(places[:, None], x.shape[2], axis=1)
        z = ops.zeros_like(presence[:, 0, :1]) + self.table[:, None]  # [D, B, L]
        x, z = (ops.reshape(each, [each.shape[0], -1]) for each in (x, z))
        for block in self.blocks:
            x, z, coupling = block(x, z, share, places)
        outputs = squash(ops.transpose(ops.matmul(self.outward, z)))
        return ops.reshape(outputs, [-1, self.num_capsules, self.num_atoms]), coupling

    def call(self, inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        _, rows, columns, types, atoms = ops.shape(inputs)
        count = rows * columns
        x = ops.transpose(ops.reshape(widen(inputs), [-1, count, types, atoms]), (3, 0, 2, 1))
        presence = length(x, axis=0)
        mass = ops.reshape(ops.sum(presence, axis=1), [-1, rows, columns])
        frame = frames.frame_of(mass) if self.centre else frames.whole_frame(mass)
        outputs, coupling = self.route(x, presence, frames.places_in(frame, rows, columns))
        if not self.return_coupling:
            return outputs
        weighted = ops.swapaxes(_shares(presence) * coupling, 2, 3)
        return outputs, ops.reshape(weighted, [-1, types * count, self.num_capsules])

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, *grid, _ = input_shape
        outputs = (batch, self.num_capsules, self.num_atoms)
        count = None if None in grid else math.prod(grid)
        return (outputs, (batch, count, self.num_capsules)) if self.return_coupling else outputs

    def get_config(self) -> dict[str, Any]:
        names = ["num_capsules", "num_atoms", "num_blocks", "num_heads"]
        names += ["centre", "uniform", "return_coupling"]
        return super().get_config() | {name: getattr(self, name) for name in names}


def _shares(presence: Tensor) -> Tensor:
    """a_i / Σa: [B, P, G] → [B, P, 1, G]."""
    return (presence / (ops.sum(presence, axis=[1, 2], keepdims=True) + _TINY))[:, :, None]
