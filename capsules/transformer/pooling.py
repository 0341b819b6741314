"""The control for the blocks: the same stem, with no routing."""

from typing import Any

import keras
from keras import ops

from capsules.backend import Tensor
from capsules.layers.ops import squash


class AveragePooling(keras.layers.Layer):
    """v = squash(a linear map of the mean of u over the grid), with a uniform coupling."""

    def __init__(self, num_capsules: int, num_atoms: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.code_shape = num_capsules, num_atoms
        self.linear = keras.layers.Dense(num_capsules * num_atoms, dtype=self.dtype_policy)

    def build(self, input_shape: tuple) -> None:
        self.linear.build((None, input_shape[3] * input_shape[4]))

    def call(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        pooled = ops.reshape(ops.mean(inputs, axis=[1, 2]), [-1, self.linear.kernel.shape[0]])
        outputs = squash(ops.reshape(self.linear(pooled), [-1, *self.code_shape]))
        return outputs, ops.ones_like(outputs[:, None, :, 0]) / self.code_shape[0]

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], *self.code_shape), (input_shape[0], 1, self.code_shape[0])
