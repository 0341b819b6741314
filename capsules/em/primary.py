"""Primary matrix capsules: from a feature map to poses and activations."""

from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.layers.ops import widen


@keras.saving.register_keras_serializable(package="capsules")
class PrimaryMatrixCaps(keras.layers.Layer):
    """A convolution that gives each capsule a linear 4×4 pose and a sigmoid activation.

    Args:
        num_types: C, the capsules at each grid position.
        kernel_size: One size, or (rows, columns).
        strides: One stride, or (rows, columns).
        padding: "valid" or "same".

    Input shape:
        [B, height, width, channels].

    Output shape:
        Poses [B, rows, columns, C, 4, 4] and activations [B, rows, columns, C].
    """

    def __init__(
        self,
        num_types: int = 32,
        *,
        kernel_size: int | tuple[int, int] = 1,
        strides: int | tuple[int, int] = 1,
        padding: str = "valid",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_types = checks.count("num_types", num_types)
        self.conv = keras.layers.Conv2D(
            17 * self.num_types,
            checks.pair("kernel_size", kernel_size),
            checks.pair("strides", strides),
            checks.one_of("padding", padding, checks.PADDINGS),
            dtype=self.dtype_policy,
            name="conv",
        )
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple) -> None:
        if None in input_shape[1:]:
            raise ValueError(f"PrimaryMatrixCaps needs a known size; got {input_shape}.")
        self.conv.build(input_shape)

    def call(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        poses, logits = ops.split(widen(self.conv(inputs)), [16 * self.num_types], axis=3)
        return ops.reshape(poses, [-1, *logits.shape[1:], 4, 4]), ops.sigmoid(logits)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        grid = (*self.conv.compute_output_shape(input_shape)[:3], self.num_types)
        return (*grid, 4, 4), grid

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_types": self.num_types,
            "kernel_size": self.conv.kernel_size,
            "strides": self.conv.strides,
            "padding": self.conv.padding,
        }
