"""Routed layers of matrix capsules, where child i votes V_ij = M_i·W_ij for parent j."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view

from capsules import checks
from capsules.backend import Tensor, constant, gather
from capsules.em.routing import Routed, route_em
from capsules.layers.ops import widen

# λ is near 1e-3, so Adam would hardly move an activation through an unscaled β_a.
_BETA_A_SCALE = 1000


class _RoutedMatrixCaps(keras.layers.Layer):
    """What the convolutional and the dense layer share. Routing keeps full precision."""

    def __init__(self, parents: int, routing: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.parents = parents
        self.routing = checks.count("routing", routing)

    def _check_inputs(self, input_shape: Sequence, ranks: tuple[int, ...]) -> tuple:
        """Returns the activations' shape without its batch."""
        is_pair = len(input_shape) == 2 and np.ndim(input_shape[0]) == 1
        poses, activations = map(tuple, input_shape) if is_pair else ((), ())
        if (
            poses[1:] != (*activations[1:], 4, 4)
            or len(activations) not in ranks
            or None in poses[1:]
        ):
            raise ValueError(
                f"{type(self).__name__} takes (poses [B, rows, columns, C, 4, 4], activations "
                f"[B, rows, columns, C]) of a known size; got the shape {input_shape}."
            )
        return activations[1:]

    def _add_weights(self, leading_shape: tuple[int, ...]) -> None:
        def weight(name: str, shape: tuple, initializer: Any) -> keras.Variable:
            return self.add_weight(name=name, shape=shape, initializer=initializer, autocast=False)

        normal = keras.initializers.TruncatedNormal(stddev=1.0)
        self.kernel = weight("kernel", (*leading_shape, self.parents, 4, 4), normal)
        self.beta_u = weight("beta_u", (self.parents,), "zeros")
        self.beta_a = weight("beta_a", (self.parents,), keras.initializers.Constant(-1))

    def _route(
        self,
        inputs: Sequence[Tensor],
        children: np.ndarray,
        kernel: Tensor,
        offsets: np.ndarray | None = None,
    ) -> Routed:
        """Routes windows `children` [I, P] through W [I, J, 4, 4], plus offsets [I, 4, 4].

        Returns poses [B, P, J, 4, 4], activations [B, P, J] and assignments [B, P, I, J].
        """
        poses, activations = (ops.cast(x, kernel.dtype) for x in inputs)
        (count, positions), types = children.shape, self.parents
        total = math.prod(activations.shape[1:])
        activations = gather(ops.transpose(ops.reshape(activations, [-1, total])), children)
        poses = ops.transpose(ops.reshape(poses, [-1, total, 4, 4]), [1, 3, 2, 0])
        poses = ops.transpose(gather(poses, children), [0, 2, 3, 1, 4])  # Mᵀ [I, 4, 4, P, B]

        # Vᵀ = Wᵀ·Mᵀ is one product for each place in the window.
        kernel = ops.reshape(ops.transpose(kernel, [0, 1, 3, 2]), [count, 4 * types, 4])
        votes = ops.reshape(kernel @ ops.reshape(poses, [count, 4, -1]), [count, types, 16, -1])
        if offsets is not None:
            votes = votes + constant(offsets.swapaxes(1, 2).reshape(count, 1, 16, 1), votes)

        beta_u, beta_a = (ops.convert_to_tensor(beta) for beta in (self.beta_u, self.beta_a))
        activations = ops.reshape(activations, [count, -1])
        routed = route_em(
            votes, activations, beta_u, _BETA_A_SCALE * beta_a, children, self.routing
        )
        return Routed(
            ops.transpose(ops.reshape(routed.poses, [types, 4, 4, positions, -1]), [4, 3, 0, 2, 1]),
            ops.transpose(ops.reshape(routed.activations, [types, positions, -1]), [2, 1, 0]),
            ops.transpose(
                ops.reshape(routed.assignments, [count, types, positions, -1]), [3, 2, 0, 1]
            ),
        )


@keras.saving.register_keras_serializable(package="capsules")
class ConvMatrixCaps(_RoutedMatrixCaps):
    """Each parent sees a window of children. W is shared over positions.

    Windows overlap, and all the parents that see a child compete for it.

    Args:
        num_types: J, the parents at each position.
        kernel_size: One size, or (rows, columns).
        strides: One stride, or (rows, columns).
        padding: "valid", or "same", which surrounds the grid with inactive children.
        routing: The number of M steps.

    Input shape:
        Poses [B, height, width, C, 4, 4] and activations [B, height, width, C].

    Output shape:
        Poses [B, rows, columns, J, 4, 4] and activations [B, rows, columns, J].
    """

    def __init__(
        self,
        num_types: int = 32,
        *,
        kernel_size: int | tuple[int, int] = 3,
        strides: int | tuple[int, int] = 1,
        padding: str = "valid",
        routing: int = 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(checks.count("num_types", num_types), routing, **kwargs)
        self.kernel_size = checks.pair("kernel_size", kernel_size)
        self.strides = checks.pair("strides", strides)
        self.padding = checks.one_of("padding", padding, checks.PADDINGS)

    def _margins(self, grid: Sequence[int]) -> list[tuple[int, int]]:
        """Before and after the rows and the columns. As in Keras, an odd one goes after."""
        spare = [
            max(0, size - 1 - (side - 1) % stride) if self.padding == "same" else 0
            for side, size, stride in zip(grid[:2], self.kernel_size, self.strides, strict=True)
        ]
        return [(each // 2, each - each // 2) for each in spare]

    def _windows(self, grid: Sequence[int]) -> np.ndarray:
        """The index of each child that each parent sees: [rows, columns, K, K, C]."""
        grid = [*np.add(grid[:2], np.sum(self._margins(grid), axis=1)), grid[2]]
        if grid[0] < self.kernel_size[0] or grid[1] < self.kernel_size[1]:
            raise ValueError(
                f"A {grid[0]}×{grid[1]} grid is too small for the kernel {self.kernel_size}."
            )
        indices = np.arange(math.prod(grid), dtype=np.int32).reshape(grid)
        windows = sliding_window_view(indices, (*self.kernel_size, grid[2]))
        return windows[:: self.strides[0], :: self.strides[1], 0]

    def build(self, input_shape: Sequence[tuple]) -> None:
        self._add_weights(self._windows(self._check_inputs(input_shape, (4,))).shape[2:])

    def call(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        windows = self._windows(tuple(inputs[1].shape[1:]))
        if self.padding == "same":
            margins = [(0, 0), *self._margins(inputs[1].shape[1:]), (0, 0), (0, 0), (0, 0)]
            inputs = [ops.pad(x, margins[: len(x.shape)]) for x in inputs]
        grid = [-1, *windows.shape[:2], self.parents]
        children = windows.reshape(math.prod(windows.shape[:2]), -1).T
        routed = self._route(inputs, children, ops.reshape(self.kernel, [-1, self.parents, 4, 4]))
        return ops.reshape(routed.poses, [*grid, 4, 4]), ops.reshape(routed.activations, grid)

    def compute_output_shape(self, input_shape: Sequence[tuple]) -> tuple:
        batch, *grid = input_shape[1]
        parents = (batch, *self._windows(grid).shape[:2], self.parents)
        return (*parents, 4, 4), parents

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_types": self.parents,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "routing": self.routing,
        }


@keras.saving.register_keras_serializable(package="capsules")
class DenseMatrixCaps(_RoutedMatrixCaps):
    """Every parent sees every child. Above a grid this is the paper's class layer.

    On a grid, all the positions of a type share one W. In a flat list each child has its own.

    Args:
        num_capsules: J.
        routing: The number of M steps.
        coordinate_addition: On a grid, add each child's row and column, scaled to (0, 1), to
            the top two entries of its votes' last column.
        return_coupling: Also return a_i·R_ij [B, children, J], which `SparseMask` needs.

    Input shape:
        Poses [B, rows, columns, C, 4, 4] and activations [B, rows, columns, C], or poses
        [B, I, 4, 4] and activations [B, I].

    Output shape:
        Poses [B, J, 4, 4] and activations [B, J].
    """

    def __init__(
        self,
        num_capsules: int = 10,
        *,
        routing: int = 3,
        coordinate_addition: bool = True,
        return_coupling: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(checks.count("num_capsules", num_capsules), routing, **kwargs)
        self.coordinate_addition = bool(coordinate_addition)
        self.return_coupling = bool(return_coupling)

    def build(self, input_shape: Sequence[tuple]) -> None:
        self._add_weights(self._check_inputs(input_shape, (2, 4))[-1:])

    def call(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        *grid, types = inputs[1].shape[1:]
        count, offsets = math.prod(grid) * types, None
        if grid and self.coordinate_addition:
            offsets = np.zeros((*grid, types, 4, 4))
            offsets[..., :2, 3] = (np.moveaxis(np.indices(grid), 0, -1)[:, :, None] + 0.5) / grid
            offsets = offsets.reshape(count, 4, 4)
        kernel = ops.tile(self.kernel, [math.prod(grid), 1, 1, 1])
        routed = self._route(inputs, np.arange(count, dtype=np.int32)[:, None], kernel, offsets)
        outputs = routed.poses[:, 0], routed.activations[:, 0]
        if not self.return_coupling:
            return outputs
        return *outputs, routed.assignments[:, 0] * ops.reshape(widen(inputs[1]), [-1, count, 1])

    def compute_output_shape(self, input_shape: Sequence[tuple]) -> tuple:
        batch, *children = input_shape[1]
        outputs = (batch, self.parents, 4, 4), (batch, self.parents)
        coupling = (batch, math.prod(children), self.parents)
        return (*outputs, coupling) if self.return_coupling else outputs

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_capsules": self.parents,
            "routing": self.routing,
            "coordinate_addition": self.coordinate_addition,
            "return_coupling": self.return_coupling,
        }
