"""The first capsules: one for each pixel, from the image's gradient."""

from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.group.groups import unit
from capsules.group.smoothing import neighbours
from capsules.layers.ops import length, widen


@keras.saving.register_keras_serializable(package="capsules")
class SobelCaps(keras.layers.Layer):
    """p = g / |g| and a = |g|, where g is the Sobel gradient, which points to brighter pixels.

    A flat region has no pose: p = 0 and a = 0. Each channel is one type of capsule.

    Args:
        floor: Is taken off |g|, and what is left at or below 0 counts as flat. A step from black
            to white has |g| = 4.

    Input shape:
        [B, H, W, C].

    Output shape:
        Poses [B, H, W, C, 2], as (right, down), and activations [B, H, W, C].
    """

    def __init__(self, floor: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**{"autocast": False} | kwargs)
        self.floor = checks.number("floor", floor)

    def call(self, images: Tensor) -> tuple[Tensor, Tensor]:
        images = ops.cast(widen(images), self.variable_dtype)
        _, height, width, channels = images.shape
        planes = ops.reshape(ops.transpose(images, [0, 3, 1, 2]), [-1, height, width])
        (nw, n, ne), (w, _, e), (sw, s, se) = neighbours(planes)
        # Sums of two terms only, which the graph optimizer cannot reorder: a turned image then
        # rounds to the same bits.
        falling, rising = se - nw, ne - sw
        right = 2 * ((e - w) + (falling + rising) / 2)
        down = 2 * ((s - n) + (falling - rising) / 2)
        x, y = unit(right, down)
        activations = ops.relu(length(ops.stack([right, down]), axis=0) - self.floor)
        keep = ops.cast(activations > 0, x.dtype)
        x, y, activations = (
            ops.transpose(ops.reshape(z, [-1, channels, height, width]), [0, 2, 3, 1])
            for z in (x * keep, y * keep, activations)
        )
        return ops.stack([x, y], axis=-1), activations

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*input_shape, 2), tuple(input_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"floor": self.floor}
