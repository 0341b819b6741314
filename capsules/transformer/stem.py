"""From images to a grid of primary capsules."""

import math
from typing import Any

import keras
from keras import ops

from capsules.backend import Tensor
from capsules.layers.ops import squash
from capsules.transformer.hparams import TransformerHParams

_MARGIN = [[0, 0], [1, 1], [1, 1], [0, 0]]


class Stem(keras.layers.Layer):
    """3×3 convolutions: [B, H, W, C] → u [B, rows, columns, P, A], squashed.

    They have no bias, so a black ground has no presence. They are padded on all sides, so the
    cell k lies over the pixel k·`stride`, whatever the image's size.
    """

    def __init__(self, hparams: TransformerHParams, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.capsules = hparams.num_prime_capsules, hparams.num_prime_atoms
        self.stride = math.prod(hparams.conv_strides)
        widths = [*hparams.conv_channels, math.prod(self.capsules)]
        self.convs = [
            keras.layers.Conv2D(
                width,
                3,
                stride,
                activation="relu" if number < len(widths) else None,
                use_bias=False,
                kernel_initializer="he_normal",
                dtype=self.dtype_policy,
            )
            for number, (width, stride) in enumerate(
                zip(widths, hparams.conv_strides, strict=True), 1
            )
        ]

    def shapes(self, input_shape: tuple) -> list[tuple]:
        """The shape that enters each convolution, and then the one that leaves the last."""
        shapes = [input_shape]
        for conv in self.convs:
            sides = (-(-side // conv.strides[0]) for side in shapes[-1][1:3])
            shapes.append((input_shape[0], *sides, conv.filters))
        return shapes

    def build(self, input_shape: tuple) -> None:
        for conv, shape in zip(self.convs, self.shapes(input_shape), strict=False):
            conv.build((None, None, None, shape[3]))

    def call(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = conv(ops.pad(x, _MARGIN))
        return squash(ops.reshape(x, [-1, *ops.shape(x)[1:3], *self.capsules]))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (*self.shapes(input_shape)[-1][:3], *self.capsules)
