"""Pose-aligned spatial aggregation: from a grid of SO(2) capsules to a coarser one."""

from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor, constant
from capsules.group import moments
from capsules.group.groups import SO2, Pose
from capsules.group.routing import GroupRouting

_SO2 = SO2()


def block_cells(side: int) -> tuple[np.ndarray, np.ndarray]:
    """A square block's cells as row-major indices [K], and their offsets from its centre [K].

    Each quarter of the list is the one before, turned by 90°, as `total` wants. The centre of
    an odd block is in the first quarter. In the others its place has the index side².
    """
    cells = np.arange(side**2).reshape(side, side)
    quarters = [np.rot90(cells, k)[: side // 2, : (side + 1) // 2].ravel() for k in range(4)]
    if side % 2:
        centres = [side**2 // 2, *[side**2] * 3]
        quarters = [np.append(q, centre) for q, centre in zip(quarters, centres, strict=True)]
    order = np.concatenate(quarters)
    steps = np.linspace(-1, 1, side) if side > 1 else np.zeros(1)
    steps = (steps - steps[::-1]) / 2  # Symmetric to the last bit.
    return order, np.append(steps + 1j * steps[:, None], 0)[order]


@keras.saving.register_keras_serializable(package="capsules")
class GroupCaps(keras.layers.Layer):
    """Routes each block of cells, with C capsules in each cell, to J capsules.

    A rotation also moves the cells round, so a cell cannot have a transformation of its own.
    It is made from the cell's offset e_k, as the block's own pose sees it:

        m_c = unit(Σ_k a_kc·p_kc)
        θ_kcj = MLP(conj(m_1)·e_k, …, conj(m_C)·e_k)
        v_kcj = p_kc·exp(iθ_kcj)

    Args:
        capsules: J.
        block_size: The side of a block, and the stride. It must divide the grid.
        hidden_units: The width of the MLP.
        nonlinear: Gives the MLP biases and a ReLU. The authors' has neither, so that opposite
            cells get opposite angles.
        iterations: As in `GroupRouting`.
        weighting: As in `GroupRouting`.
        implementation: `plain` routes the votes. `tuned` routes their moments, which is faster
            and needs the linear weighting. `auto` is tuned in training and otherwise plain,
            which rounds a turned image in the same way as an upright one.

    Input shape:
        Poses [B, H, W, C, 2], of length 1 or 0, and activations [B, H, W, C].

    Output shape:
        Poses [B, H / block_size, W / block_size, J, 2], and their activations.
    """

    def __init__(
        self,
        capsules: int,
        block_size: int = 2,
        hidden_units: int = 32,
        nonlinear: bool = True,
        iterations: int = 1,
        weighting: str = "linear",
        implementation: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False} | kwargs)
        self.capsules = checks.count("capsules", capsules)
        self.block_size = checks.count("block_size", block_size)
        self.hidden_units = checks.count("hidden_units", hidden_units)
        self.nonlinear = bool(nonlinear)
        self.implementation = checks.one_of(
            "implementation", implementation, checks.IMPLEMENTATIONS
        )
        self.routing = GroupRouting(
            _SO2, iterations, weighting, dtype=self.dtype_policy, name="routing"
        )
        if self.implementation == "tuned" and self.routing.weighting != "linear":
            raise ValueError("implementation=tuned needs weighting=linear. Use auto.")

    def build(self, input_shape: tuple) -> None:
        _, height, width, types = input_shape[1]
        if height % self.block_size or width % self.block_size:
            raise ValueError(
                f"block_size={self.block_size} must divide the {height}×{width} grid. "
                "Pad the grid equally on all sides."
            )

        def weight(name: str, shape: tuple, initializer: Any) -> keras.Variable:
            return self.add_weight(name=name, shape=shape, initializer=initializer, autocast=False)

        hidden, outputs = self.hidden_units, types * self.capsules
        normal = keras.initializers.RandomNormal
        self.hidden_kernel = weight("hidden_kernel", (2 * types, hidden), normal(0, types**-0.5))
        # Small angles let the first votes agree wherever the inputs do.
        self.angle_kernel = weight("angle_kernel", (hidden, outputs), normal(0, 0.3 / hidden**0.5))
        if self.nonlinear:
            self.hidden_bias = weight("hidden_bias", (hidden,), "zeros")
            self.angle_bias = weight("angle_bias", (outputs,), "zeros")
        self.routing.build()

    def call(self, inputs: tuple[Tensor, Tensor], training: bool = False) -> tuple[Tensor, Tensor]:
        poses, activations = (ops.cast(x, self.variable_dtype) for x in inputs)
        _, height, width, types = activations.shape
        # The N blocks go last, where they make every operation one long vector.
        x, y, activations = map(self._cells, (*ops.unstack(poses, axis=-1), activations))
        angles = self._angles(self.block_pose((x, y), activations))  # [K, C·J, N]

        count = x.shape[0] * types  # I = K·C
        x, y, activations = (ops.reshape(z, [count, 1, -1]) for z in (x, y, activations))
        angles = ops.reshape(angles, [count, self.capsules, -1])
        is_tuned = self.implementation == "tuned" or (self.implementation == "auto" and training)
        if is_tuned and self.routing.weighting == "linear":
            pose, activation = moments.route(self.routing, (x, y), activations, angles)
        else:
            votes = _SO2.compose((x, y), (ops.cos(angles), ops.sin(angles)))  # [I, J, N]
            pose, activation = self.routing.route(votes, activations)

        grid = [-1, height // self.block_size, width // self.block_size, self.capsules]
        x, y, activation = (ops.reshape(ops.transpose(z), grid) for z in (*pose, activation))
        return ops.stack([x, y], axis=-1), activation

    def _cells(self, grid: Tensor) -> Tensor:
        """[B, H, W, C] → [K, C, N]."""
        side, (_, _, width, types) = self.block_size, grid.shape
        blocks = ops.reshape(grid, [-1, side, width // side, side * types])
        cells = ops.reshape(ops.transpose(blocks, [1, 3, 0, 2]), [side**2, types, -1])
        rows = list(ops.unstack(cells))
        rows.append(ops.zeros_like(rows[0]))
        return ops.stack([rows[index] for index in block_cells(side)[0]])

    def block_pose(self, poses: Pose, activations: Tensor) -> Pose:
        """m: each [K, C, N] → [C, N]."""
        return _SO2.mean(poses, activations)

    def _angles(self, block_pose: Pose) -> Tensor:
        """θ: each [C, N] → [K, C·J, N]."""
        offsets = block_cells(self.block_size)[1][:, None, None]
        cell = tuple(constant(e, block_pose[0]) for e in (offsets.real, offsets.imag))
        aligned = ops.concatenate(_SO2.compose(_SO2.inverse(block_pose), cell), 1)  # [K, 2C, N]
        hidden = ops.transpose(self.hidden_kernel) @ ops.stop_gradient(aligned)
        if not self.nonlinear:
            return ops.transpose(self.angle_kernel) @ hidden
        hidden = ops.relu(hidden + self.hidden_bias[:, None])
        return ops.transpose(self.angle_kernel) @ hidden + self.angle_bias[:, None]

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, height, width, _ = input_shape[1]
        grid = (batch, height // self.block_size, width // self.block_size, self.capsules)
        return (*grid, 2), grid

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "capsules": self.capsules,
            "block_size": self.block_size,
            "hidden_units": self.hidden_units,
            "nonlinear": self.nonlinear,
            "iterations": self.routing.iterations,
            "weighting": self.routing.weighting,
            "implementation": self.implementation,
        }
