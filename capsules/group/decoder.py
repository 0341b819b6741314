"""A decoder that draws in the frame of a pose."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor, constant
from capsules.group.groups import SO2
from capsules.layers.decoder import build_in_turn, dense_stack
from capsules.layers.ops import widen

_RINGS, _ORDERS = 10, 9
_DARK = -4.0  # The logit of a pixel that no ring reaches.


def _ring_harmonics(side: int) -> np.ndarray:
    """R_r(|z|)·(z / |z|)^m for each pixel z: complex [orders, rings, side²]."""
    steps = np.arange(side) - (side - 1) / 2
    z = (steps + 1j * steps[:, None]).ravel()
    spacing = side / 2 / _RINGS
    radii = spacing * np.arange(_RINGS)[:, None]
    rings = np.exp(-np.square((np.abs(z) - radii) / spacing))
    return rings * (z / np.maximum(np.abs(z), 0.5)) ** np.arange(_ORDERS)[:, None, None]


@keras.saving.register_keras_serializable(package="capsules")
class PoseDecoder(keras.layers.Layer):
    """ReLU layers make coefficients c from invariant features, and the pose p turns the picture:

        pixel(z) = σ(Σ_m Σ_r Re(c_mr·R_r(|z|)·(p̄·z / |z|)^m) − 4)

    R_r are Gaussian rings. A decoder that reads the pose as two more inputs could not draw an
    angle that training never showed it.

    Args:
        side: Of the square picture.
        channels: Of the picture.
        hidden_units: The width of each hidden layer.

    Input shape:
        Features [B, F] and a pose [B, 2].

    Output shape:
        [B, side, side, channels], in [0, 1].
    """

    def __init__(
        self, side: int, channels: int = 1, hidden_units: Sequence[int] = (128,), **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False} | kwargs)
        self.side, self.channels = checks.count("side", side), checks.count("channels", channels)
        self.hidden_units = tuple(checks.count("hidden_units", size) for size in hidden_units)
        widths = [*self.hidden_units, self.channels * 2 * _ORDERS * _RINGS]
        self.dense_layers = dense_stack(widths, self.dtype_policy)

    def build(self, input_shape: tuple) -> None:
        build_in_turn(self.dense_layers, input_shape[0][-1])

    def call(self, inputs: tuple[Tensor, Tensor]) -> Tensor:
        x, pose = inputs
        for layer in self.dense_layers:
            x = layer(x)
        x, group = widen(x), SO2()
        back = group.inverse(tuple(ops.unstack(ops.cast(pose, x.dtype), 2, axis=-1)))
        powers = [(ops.ones_like(back[0]), ops.zeros_like(back[0]))]
        for _ in range(_ORDERS - 1):
            powers.append(group.compose(powers[-1], back))
        turn = tuple(ops.stack(z, 1)[:, None, :, None] for z in zip(*powers, strict=True))
        upright = ops.unstack(ops.reshape(x, [-1, 2, self.channels, _ORDERS, _RINGS]), axis=1)
        turned = ops.stack(group.compose(turn, tuple(upright)), axis=2)  # [B, C, 2, m, r]

        harmonics = _ring_harmonics(self.side).reshape(_ORDERS * _RINGS, -1)
        basis = constant(np.concatenate([harmonics.real, -harmonics.imag]), x)
        logits = ops.reshape(turned, [-1, basis.shape[0]]) @ basis + _DARK
        planes = ops.reshape(ops.sigmoid(logits), [-1, self.channels, self.side, self.side])
        return ops.transpose(planes, [0, 2, 3, 1])

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0][0], self.side, self.side, self.channels)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "side": self.side,
            "channels": self.channels,
            "hidden_units": self.hidden_units,
        }
