"""The convolutional baseline."""

import dataclasses
import math
from typing import Any

import keras
from keras import ops

from capsules.backend import Tensor
from capsules.base import ImageModel, Tensors
from capsules.hparams import HParams
from capsules.layers import initializers, masks
from capsules.layers.losses import CLASS_LOSSES
from capsules.layers.ops import widen
from capsules.outputs import Output, Role


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvNetHParams(HParams):
    """The settings of `ConvNet`. The defaults are upstream's baseline."""

    num_classes: int = 10
    conv_channels: tuple[int, ...] = (512, 256)
    conv_kernel_size: int = 5
    padding: str = "valid"
    hidden_units: int = 1024
    loss_type: str = "softmax"


@keras.saving.register_keras_serializable(package="capsules")
class ConvNet(ImageModel):
    """Convolutions with ReLU and 2×2 max-pooling, one hidden layer, and linear logits.

    Args:
        **settings: Any field of `ConvNetHParams`, and Keras's `name`,
            `dtype` and `trainable`.

    Input shape:
        [B, height, width, channels], or without the last axis for one channel.

    Output shape:
        A dictionary of `latent` [B, 1, hidden units], the hidden layer in the shape of a
        code, and `scores` [B, classes], the logits.
    """

    hparams_class = ConvNetHParams
    hparams: ConvNetHParams

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        hparams = self.hparams

        def options(name: str, stddev: float) -> dict[str, Any]:
            return {
                "kernel_initializer": initializers.kernel(stddev=stddev),
                "bias_initializer": initializers.bias(),
                "dtype": self.dtype_policy,
                "name": name,
            }

        self.convs = [
            keras.layers.Conv2D(
                channels,
                hparams.conv_kernel_size,
                padding=hparams.padding,
                activation="relu",
                **options(f"conv_{number}", 0.05),
            )
            for number, channels in enumerate(hparams.conv_channels, 1)
        ]
        self.hidden = keras.layers.Dense(hparams.hidden_units, "relu", **options("hidden", 0.1))
        self.classifier = keras.layers.Dense(hparams.num_classes, **options("classifier", 0.1))

    def forward(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        x = images
        for conv in self.convs:
            x = ops.max_pool(conv(x), 2, 2, "same", "channels_last")
        features = self.hidden(ops.reshape(x, [-1, math.prod(x.shape[1:])]))
        return {"latent": widen(features)[:, None], "scores": widen(self.classifier(features))}

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        scores = outputs["scores"]
        targets = masks.multi_hot(batch["labels"], scores.shape[1], scores.dtype)
        return {"loss": CLASS_LOSSES[self.hparams.loss_type](targets, scores)}

    @property
    def declared_outputs(self) -> dict[str, Output]:
        return {
            "latent": Output("one, units", "The hidden layer, in the shape of a code.", Role.CODE),
            "scores": Output("classes", "The logits.", Role.SCORES),
        }

    @property
    def num_classes(self) -> int:
        return self.hparams.num_classes

    @property
    def scores_are_logits(self) -> bool:
        return True

    def _shapes(self, image_shape: tuple[int, int, int]) -> list[tuple[int, int, int]]:
        """The shape that enters each convolution, and then the hidden layer."""
        lost = self.hparams.conv_kernel_size - 1 if self.hparams.padding == "valid" else 0
        shapes = [image_shape]
        for channels in self.hparams.conv_channels:
            height, width = (math.ceil((size - lost) / 2) for size in shapes[-1][:2])
            if min(height, width) < 1:
                raise ValueError(
                    f"{image_shape[0]}×{image_shape[1]} images are too small for the kernels. "
                    "Pad or enlarge them, or set padding=same."
                )
            shapes.append((height, width, channels))
        return shapes

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        *maps, last = self._shapes(image_shape)
        for conv, shape in zip(self.convs, maps, strict=True):
            conv.build((None, *shape))
        self.hidden.build((None, math.prod(last)))
        self.classifier.build((None, self.hparams.hidden_units))

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        sizes = [math.prod(shape) for shape in self._shapes(image_shape)]
        # Each map is four times as large before its pooling, and has a gradient and a copy.
        return 4 * (6 * sizes[-1] * self.hparams.hidden_units + batch_size * 12 * sum(sizes))
