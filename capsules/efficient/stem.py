"""The convolutions of Efficient-CapsNet."""

from typing import Any

import keras
import numpy as np
from keras import ops

from capsules.backend import NAME, Tensor
from capsules.efficient.hparams import EfficientHParams

_EPSILON = 1e-3
_LEAST_DEVIATION = 1 / 255


class Standardizer(keras.layers.Layer):
    """Gives each channel a mean of 0 and a deviation of 1 over the training images."""

    def build(self, input_shape: tuple) -> None:
        self.mean = self.add_weight(input_shape[-1:], "zeros", trainable=False, name="mean")
        self.deviation = self.add_weight(
            input_shape[-1:], "ones", trainable=False, name="deviation"
        )

    @property
    def is_adapted(self) -> bool:
        return bool((self.deviation.numpy() != 1).any())  # No pixels in [0, 1] vary so much.

    def adapt(self, images: np.ndarray) -> None:
        self.mean.assign(images.mean(axis=(0, 1, 2), dtype=np.float64))
        self.deviation.assign(images.std(axis=(0, 1, 2), dtype=np.float64).clip(_LEAST_DEVIATION))

    def call(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation


class Stem(keras.layers.Layer):
    """Unpadded convolutions, each with an activation and then a norm."""

    def __init__(self, hparams: EfficientHParams, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.leak = hparams.leak
        sizes = hparams.conv_channels, hparams.conv_kernel_sizes, hparams.conv_strides
        self.convs = [
            keras.layers.Conv2D(*size, kernel_initializer="he_normal", dtype=self.dtype_policy)
            for size in zip(*sizes, strict=True)
        ]
        self.norms = [self._norm(hparams.norm) for _ in self.convs]

    def _norm(self, kind: str) -> keras.Layer:
        if kind == "batch":
            return keras.layers.BatchNormalization(
                momentum=0.9,
                epsilon=_EPSILON,
                synchronized=NAME == "tensorflow",
                dtype=self.dtype_policy,
            )
        return keras.layers.GroupNormalization(
            groups=-1,
            epsilon=_EPSILON,
            beta_initializer="random_uniform",
            gamma_initializer="random_uniform",
            dtype=self.dtype_policy,
        )

    def shapes(self, input_shape: tuple) -> list[tuple]:
        """The shape that enters each convolution, and then the one that leaves the last."""
        least = 1
        for conv in reversed(self.convs):
            least = (least - 1) * conv.strides[0] + conv.kernel_size[0]
        if min(input_shape[1:3]) < least:
            raise ValueError(
                f"{input_shape[1]}×{input_shape[2]} images are too small for the kernels, which "
                f"need {least}×{least}. Pad or enlarge them, or lower conv_strides."
            )
        shapes = [input_shape]
        for conv in self.convs:
            shapes.append(conv.compute_output_shape(shapes[-1]))
        return shapes

    def build(self, input_shape: tuple) -> None:
        shapes = self.shapes(input_shape)
        for number, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            conv.build(shapes[number])
            norm.build(shapes[number + 1])

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = ops.leaky_relu(conv(x), self.leak) if self.leak else ops.relu(conv(x))
            x = norm(x, training=training)
        return x

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return self.shapes(input_shape)[-1]
