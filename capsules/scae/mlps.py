"""The small networks that the stages are made of, with the authors' starting weights."""

from typing import Any

import keras
from keras import ops

from capsules.backend import Tensor
from capsules.layers import initializers


def starting_kernel(fan_in: int, factor: float = 1) -> keras.initializers.Initializer:
    return initializers.kernel(stddev=factor * fan_in**-0.5)


class FullPrecision(keras.layers.Layer):
    """Poses must agree to a hundredth, so under a mixed policy these layers stay in float32."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})

    def weight(self, name: str, shape: tuple[int, ...], start: Any = "zeros") -> keras.Variable:
        return self.add_weight(name=name, shape=shape, initializer=start, autocast=False)

    def dense(self, name: str, inputs: int, units: int, relu: bool = False) -> keras.layers.Dense:
        layer = keras.layers.Dense(
            units,
            "relu" if relu else None,
            kernel_initializer=starting_kernel(inputs),
            dtype=self.variable_dtype,
            name=name,
        )
        layer.build((None, inputs))
        return layer


class EachItsOwn(FullPrecision):
    """A linear map for each of K capsules, as one batched product: [K, B, in] → [K, B, out]."""

    def __init__(
        self, shape: tuple[int, int, int], use_bias: bool = True, start: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        capsules, inputs, outputs = shape
        self.kernel = self.weight("kernel", shape, starting_kernel(inputs, start))
        self.bias = self.weight("bias", (capsules, 1, outputs)) if use_bias else None
        self.built = True

    def call(self, x: Tensor) -> Tensor:
        y = ops.matmul(x, self.kernel)
        return y if self.bias is None else y + self.bias
