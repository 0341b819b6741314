"""The supervised network of matrix capsules."""

import dataclasses
import itertools
import math
from typing import Any

import keras
from keras import ops

from capsules.backend import Tensor
from capsules.base import ImageModel, Tensors
from capsules.em.layers import ConvMatrixCaps, DenseMatrixCaps
from capsules.em.primary import PrimaryMatrixCaps
from capsules.hparams import CosineHParams
from capsules.layers import masks
from capsules.layers.losses import spread_loss
from capsules.outputs import Output, Role
from capsules.schedules import spread_margin

_WINDOW = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class MatrixHParams(CosineHParams):
    """The settings of `MatrixCapsNet`. The default sizes are the paper's."""

    learning_rate: float = 0.003
    decay_rate: float = 0.01
    decay_steps: int = 30_000

    num_classes: int = 10
    conv_channels: int = 32
    conv_kernel_size: int = 5
    num_prime_capsules: int = 32
    capsule_types: tuple[int, ...] = (32, 32)
    routing: int = 3
    coordinate_addition: bool = True


@keras.saving.register_keras_serializable(package="capsules")
class MatrixCapsNet(ImageModel):
    """Convolution → primary capsules → convolutional capsules → a capsule for each class.

    The convolution and the first layer of convolutional capsules have a stride of 2.

    Args:
        **settings: Any field of `MatrixHParams`, and Keras's `name`, `dtype`
            and `trainable`.

    Input shape:
        [B, height, width, channels], or without the last axis for one channel.

    Output shape:
        A dictionary of the class capsules' `pose` [B, classes, 4, 4], their activations as
        `scores` [B, classes], and the product of the two as `latent` [B, classes, 16].
    """

    hparams_class = MatrixHParams
    hparams: MatrixHParams

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        hparams = self.hparams
        shared = {"routing": hparams.routing, "dtype": self.dtype_policy}
        self.conv = keras.layers.Conv2D(
            hparams.conv_channels,
            hparams.conv_kernel_size,
            strides=2,
            activation="relu",
            kernel_initializer="he_normal",
            dtype=self.dtype_policy,
            name="conv",
        )
        self.primary_caps = PrimaryMatrixCaps(
            hparams.num_prime_capsules, dtype=self.dtype_policy, name="primary_caps"
        )
        self.conv_caps = [
            ConvMatrixCaps(
                types,
                kernel_size=_WINDOW,
                strides=2 if number == 1 else 1,
                name=f"conv_caps_{number}",
                **shared,
            )
            for number, types in enumerate(hparams.capsule_types, 1)
        ]
        self.class_caps = DenseMatrixCaps(
            hparams.num_classes,
            coordinate_addition=hparams.coordinate_addition,
            name="class_caps",
            **shared,
        )

    def _stack(self) -> list[keras.Layer]:
        return [self.conv, self.primary_caps, *self.conv_caps, self.class_caps]

    def forward(
        self, images: Tensor, labels: Tensor | None = None, training: bool = False
    ) -> Tensors:
        x = images
        for layer in self._stack():
            x = layer(x)
        poses, activations = x
        latent = ops.reshape(poses, [-1, self.num_classes, 16]) * activations[..., None]
        return {"latent": latent, "pose": poses, "scores": activations}

    def losses_of(self, batch: Tensors, outputs: Tensors) -> Tensors:
        targets = masks.multi_hot(batch["labels"], self.num_classes, outputs["scores"].dtype)
        margin = spread_margin(self.steps_taken(), self.hparams.decay_steps)
        return {"loss": spread_loss(targets, outputs["scores"], margin)}

    @property
    def declared_outputs(self) -> dict[str, Output]:
        return {
            "latent": Output("classes, atoms", "Each pose times its activation.", Role.CODE),
            "pose": Output("classes, four, four", "Each class capsule's matrix.", Role.CODE),
            "scores": Output("classes", "The class capsules' activations.", Role.SCORES),
        }

    @property
    def num_classes(self) -> int:
        return self.hparams.num_classes

    def _shapes(self, image_shape: tuple[int, int, int]) -> list[tuple]:
        """The shape that enters each layer, and then the one that leaves the last."""
        least = 1
        for layer in reversed(self.conv_caps):
            least = (least - 1) * layer.strides[0] + _WINDOW
        least = 2 * (least - 1) + self.hparams.conv_kernel_size
        if min(image_shape[:2]) < least:
            raise ValueError(
                f"{image_shape[0]}×{image_shape[1]} images are too small for the kernels, which "
                f"need {least}×{least}. Pad or enlarge them, or give fewer capsule_types."
            )
        shapes: list[tuple] = [(None, *image_shape)]
        for layer in self._stack():
            shapes.append(layer.compute_output_shape(shapes[-1]))
        return shapes

    def build_layers(self, image_shape: tuple[int, int, int]) -> None:
        for layer, shape in zip(self._stack(), self._shapes(image_shape), strict=False):
            layer.build(shape)

    def training_bytes(self, image_shape: tuple[int, int, int], batch_size: int) -> int:
        *grids, _ = (activations[1:] for _, activations in self._shapes(image_shape)[2:])
        votes = math.prod(grids[-1]) * self.num_classes + sum(
            _WINDOW**2 * below[2] * math.prod(above) for below, above in itertools.pairwise(grids)
        )
        # Each iteration keeps about two tensors as large as the votes, and the gradient four.
        return 4 * batch_size * 16 * votes * (2 * self.hparams.routing + 4)
