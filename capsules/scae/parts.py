"""The part encoder.

Axes: B batch, G positions of the last grid, F its channels, M parts, Z special features.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.layers.ops import widen
from capsules.scae.mlps import EachItsOwn, FullPrecision, starting_kernel
from capsules.scae.transforms import transform

_KERNEL_SIZE = 3


@keras.saving.register_keras_serializable(package="capsules")
class PartCaps(FullPrecision):
    """Finds each of M parts once in an image.

        f_g = the convolutions' features at position g, plus a learned bias
        (r_m, z_m, logit_m) = W_m · Σ_g softmax_g(u_m · f_g)·f_g + b_m
        x_m = A(r_m),  d_m = sigmoid(logit_m + noise)

    The authors apply W_m at every position and then pool. The weights sum to 1, so this is equal.

    Args:
        num_parts: M.
        num_features: Z, the special features of each part.
        channels: Of each unpadded 3×3 convolution.
        strides: Of each.

    Input shape:
        [B, height, width, channels]. The call also takes `noise` [B, M].

    Output shape:
        (poses x [B, M, 6], presences d [B, M], features z [B, M, Z]).
    """

    def __init__(
        self,
        num_parts: int = 40,
        num_features: int = 16,
        *,
        channels: Sequence[int] = (128, 128, 128, 128),
        strides: Sequence[int] = (2, 2, 1, 1),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_parts = checks.count("num_parts", num_parts)
        self.num_features = checks.count("num_features", num_features)
        self.channels = tuple(checks.count("channels", each) for each in channels)
        self.strides = tuple(checks.count("strides", each) for each in strides)
        if len(self.channels) != len(self.strides):
            raise ValueError("The convolutions need as many strides as they have channel counts.")

    def shapes(self, image_shape: Sequence[int]) -> list[tuple[int, ...]]:
        """The shape that enters each convolution, and then the last grid's."""
        shapes = [tuple(image_shape)]
        for channels, stride in zip(self.channels, self.strides, strict=True):
            sides = [(side - _KERNEL_SIZE) // stride + 1 for side in shapes[-1][:2]]
            if min(sides) < 1:
                raise ValueError(
                    f"{image_shape[0]}×{image_shape[1]} images are too small for the kernels. "
                    "Pad or enlarge them, or lower the convolutions' strides."
                )
            shapes.append((*sides, channels))
        return shapes

    def build(self, input_shape: tuple) -> None:
        *maps, grid = self.shapes(input_shape[1:])
        self.convs: list[keras.layers.Conv2D] = []
        for shape, channels, stride in zip(maps, self.channels, self.strides, strict=True):
            conv = keras.layers.Conv2D(
                channels,
                _KERNEL_SIZE,
                stride,
                data_format="channels_last",
                activation="relu",
                kernel_initializer=starting_kernel(_KERNEL_SIZE**2 * shape[2]),
                dtype=self.dtype_policy,
                name=f"conv_{len(self.convs) + 1}",
            )
            conv.build((None, *shape))
            self.convs.append(conv)
        self.place_bias = self.weight("place_bias", (math.prod(grid[:2]), grid[2]))
        self.attention = self.dense("attention", grid[2], self.num_parts)
        shape = (self.num_parts, grid[2], 6 + self.num_features + 1)
        self.read_out = EachItsOwn(shape, dtype=self.variable_dtype, name="read_out")

    def call(self, images: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        for conv in self.convs:
            images = conv(images)
        f = ops.reshape(widen(images), [-1, *self.place_bias.shape]) + self.place_bias  # [B, G, F]
        weights = ops.softmax(ops.swapaxes(self.attention(f), 1, 2))  # [B, M, G]
        pooled = ops.swapaxes(ops.matmul(weights, f), 0, 1)  # [M, B, F]
        raw, features, logits = ops.split(
            ops.swapaxes(self.read_out(pooled), 0, 1), [6, 6 + self.num_features], axis=2
        )
        logits = logits[..., 0] if noise is None else logits[..., 0] + noise
        return transform(raw).poses(), ops.sigmoid(logits), features

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        parts = (input_shape[0], self.num_parts)
        return (*parts, 6), parts, (*parts, self.num_features)

    def get_config(self) -> dict[str, Any]:
        names = ("num_parts", "num_features", "channels", "strides")
        return super().get_config() | {name: getattr(self, name) for name in names}
