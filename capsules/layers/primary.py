"""Primary capsules: from a feature map to vectors."""

import math
from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.layers import initializers
from capsules.layers.ops import squash, widen
from capsules.layers.tunable import tunable


@keras.saving.register_keras_serializable(package="capsules")
class PrimaryCaps(keras.layers.Layer):
    """A convolution whose channels are read as P types of capsule with A atoms each.

        u = squash(conv(x) / P + bias)

    The division is upstream's single, uniform routing pass.

    Args:
        num_types: P, the capsules at each grid position.
        num_atoms: A, the length of a capsule.
        kernel_size: One size, or (rows, columns).
        strides: One stride, or (rows, columns).
        padding: "valid" or "same".
        leaky: Divide by P + 1, as routing with a leak does.
        implementation: "plain" is the backend's convolution. Under TensorFlow, "tuned" works
            in the frequency domain, and "auto" takes the faster for the shapes and the
            device. All three give the same numbers from the same weights.
        kernel_initializer: By default a truncated normal of standard deviation 0.1.
        bias_initializer: By default 0.1.

    Input shape:
        [B, height, width, channels].

    Output shape:
        [B, P·G, A] for G grid positions. Type p at position g is capsule p·G + g.
    """

    def __init__(
        self,
        num_types: int = 32,
        num_atoms: int = 8,
        *,
        kernel_size: int | tuple[int, int] = 9,
        strides: int | tuple[int, int] = 2,
        padding: str = "valid",
        leaky: bool = False,
        implementation: str = "auto",
        kernel_initializer: initializers.Initializer = None,
        bias_initializer: initializers.Initializer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_types = checks.count("num_types", num_types)
        self.num_atoms = checks.count("num_atoms", num_atoms)
        self.kernel_size = checks.pair("kernel_size", kernel_size)
        self.strides = checks.pair("strides", strides)
        self.padding = checks.one_of("padding", padding, checks.PADDINGS)
        self.leaky = bool(leaky)
        self.implementation = checks.one_of(
            "implementation", implementation, checks.IMPLEMENTATIONS
        )
        self.kernel_initializer = initializers.kernel(kernel_initializer)
        self.bias_initializer = initializers.bias(bias_initializer)
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple) -> None:
        self.grid(input_shape)
        self.kernel = self.add_weight(
            name="kernel",
            shape=(*self.kernel_size, input_shape[3], self.num_types * self.num_atoms),
            initializer=self.kernel_initializer,
        )
        self.bias = self.add_weight(
            name="bias",
            shape=(self.num_types, self.num_atoms),
            initializer=self.bias_initializer,
            autocast=False,
        )
        self.input_spec = keras.InputSpec(ndim=4, axes={3: input_shape[3]})

    def call(self, inputs: Tensor) -> Tensor:
        return self.capsules_of(self.convolve(inputs))

    @tunable
    def convolve(self, inputs: Tensor) -> Tensor:
        """[B, height, width, channels] → [B, rows, columns, P·A]."""
        return ops.conv(inputs, self.kernel, self.strides, self.padding, "channels_last")

    def capsules_of(self, maps: Tensor) -> Tensor:
        """[B, rows, columns, P·A] → u [B, P·G, A]."""
        positions, atoms = maps.shape[1] * maps.shape[2], self.num_atoms
        maps = ops.reshape(widen(maps), [-1, positions, self.num_types, atoms])
        capsules = squash(maps / (self.num_types + self.leaky) + self.bias)  # [B, G, P, A]
        capsules = ops.reshape(
            ops.transpose(capsules, [0, 2, 1, 3]), [-1, self.num_types * positions, atoms]
        )
        return ops.cast(capsules, self.compute_dtype)

    def grid(self, input_shape: tuple) -> list[int]:
        """The rows and the columns of capsules."""
        sizes = tuple(input_shape[1:3])
        if None in sizes:
            raise ValueError(f"PrimaryCaps needs a known height and width; got {input_shape}.")
        grid = []
        for size, kernel, stride in zip(sizes, self.kernel_size, self.strides, strict=True):
            places = size if self.padding == "same" else size - kernel + 1
            if places < 1:
                raise ValueError(
                    f"A {sizes[0]}×{sizes[1]} input is too small for a kernel of {kernel}. "
                    'Use a larger input, a smaller kernel_size or padding="same".'
                )
            grid.append(math.ceil(places / stride))
        return grid

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], self.num_types * math.prod(self.grid(input_shape)), self.num_atoms

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_types": self.num_types,
            "num_atoms": self.num_atoms,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "leaky": self.leaky,
            "implementation": self.implementation,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
        }


@tunable
def primary_capsules(conv: keras.Layer, primary: keras.Layer, images: Tensor) -> Tensor:
    """The first two stages of the network: images → feature maps → capsules."""
    return primary(conv(images))
