"""The decoder: from masked capsules back to pixels."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.layers import initializers
from capsules.layers.ops import widen

_FAINTEST = 0.01  # Keeps a pixel off the flat ends of the sigmoid.


def dense_stack(
    widths: Sequence[int], dtype: Any, options: Callable[[], dict] = dict
) -> list[keras.layers.Dense]:
    """ReLU layers and a last, linear one. Each calls `options`, for initializers of its own."""
    return [
        keras.layers.Dense(
            width,
            activation="relu" if number < len(widths) else None,
            dtype=dtype,
            name=f"dense_{number}",
            **options(),
        )
        for number, width in enumerate(widths, 1)
    ]


def kernel_entries(widths: Sequence[int]) -> int:
    """How many weights join dense layers of these widths, the input's first."""
    return sum(map(math.prod, itertools.pairwise(widths)))


def build_in_turn(layers: Sequence[keras.layers.Dense], width: int) -> None:
    for layer in layers:
        layer.build((None, width))
        width = layer.units


@keras.saving.register_keras_serializable(package="capsules")
class Decoder(keras.layers.Layer):
    """Fully connected ReLU layers, then a sigmoid for each pixel.

    Args:
        image_shape: (height, width, channels) of the output.
        hidden_units: The width of each hidden layer.

    Input shape:
        [B, L, D].

    Output shape:
        [B, height, width, channels], in [0, 1].
    """

    def __init__(
        self, image_shape: Sequence[int], hidden_units: Sequence[int] = (512, 1024), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.image_shape = tuple(checks.count("image_shape", size) for size in image_shape)
        self.hidden_units = tuple(checks.count("hidden_units", size) for size in hidden_units)
        self.dense_layers = dense_stack(
            [*self.hidden_units, math.prod(self.image_shape)],
            self.dtype_policy,
            lambda: {
                "kernel_initializer": initializers.kernel(),
                "bias_initializer": initializers.bias(),
            },
        )

    def build(self, input_shape: tuple) -> None:
        build_in_turn(self.dense_layers, math.prod(input_shape[1:]))

    @property
    def is_grey(self) -> bool:
        """Whether its last bias is still the one value that it was built with."""
        return bool(np.ptp(self.dense_layers[-1].bias.numpy()) == 0)

    def start_at_mean(self, images: np.ndarray) -> None:
        """Makes a built decoder begin by drawing the mean of [N, H, W, C].

        Upstream's begins at grey. While that darkens, a small model's codes collapse to a constant.
        """
        mean = np.clip(np.mean(images, axis=0), _FAINTEST, 1 - _FAINTEST).ravel()
        self.dense_layers[-1].bias.assign(np.log(mean / (1 - mean)))

    def call(self, capsules: Tensor) -> Tensor:
        x = ops.reshape(capsules, [-1, math.prod(capsules.shape[1:])])
        for layer in self.dense_layers:
            x = layer(x)
        return ops.reshape(ops.sigmoid(widen(x)), [-1, *self.image_shape])

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], *self.image_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "image_shape": self.image_shape,
            "hidden_units": self.hidden_units,
        }
