"""Primary capsules: from a feature map to vectors."""

import math
from typing import Any

import keras
import tensorflow as tf

from capsules import checks, initializers
from capsules.frequency import (
    Axis,
    break_even_batch,
    convolve_phases,
    frequency_conv2d,
    is_worth_fusing,
)
from capsules.ops import runs_on_cpu, squash, widen
from capsules.patches import convolve_into_phases, suits_patches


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
        implementation: "plain" is TensorFlow's convolution, "tuned" works in the frequency
            domain, and "auto" takes the faster for the shapes and the device. All three
            give the same numbers from the same weights.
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
        self._axes(input_shape)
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

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self._capsules(self._convolve(inputs))

    def _capsules(self, maps: tf.Tensor) -> tf.Tensor:
        """From the convolution's [B, rows, columns, P·A]."""
        positions, atoms = maps.shape[1] * maps.shape[2], self.num_atoms
        maps = tf.reshape(widen(maps), [-1, positions, self.num_types, atoms])
        capsules = squash(maps / (self.num_types + self.leaky) + self.bias)  # [B, G, P, A]
        capsules = tf.reshape(
            tf.transpose(capsules, [0, 2, 1, 3]), [-1, self.num_types * positions, atoms]
        )
        return tf.cast(capsules, self.compute_dtype)

    def _axes(self, input_shape: tuple) -> tuple[Axis, Axis]:
        """Both spatial axes, as they are after any padding."""
        sizes = tuple(input_shape[1:3])
        if None in sizes:
            raise ValueError(f"PrimaryCaps needs a known height and width; got {input_shape}.")
        axes = []
        for size, kernel, stride in zip(sizes, self.kernel_size, self.strides, strict=True):
            if self.padding == "same":
                size = max(size, (math.ceil(size / stride) - 1) * stride + kernel)
            if size < kernel:
                raise ValueError(
                    f"A {sizes[0]}×{sizes[1]} input is too small for a kernel of {kernel}. "
                    'Use a larger input, a smaller kernel_size or padding="same".'
                )
            axes.append(Axis(size, kernel, stride))
        return axes[0], axes[1]

    def _convolve(self, inputs: tf.Tensor) -> tf.Tensor:
        kernel = tf.convert_to_tensor(self.kernel)
        rows, columns = self._axes(inputs.shape)

        def direct() -> tf.Tensor:
            return tf.nn.conv2d(inputs, kernel, self.strides, self.padding.upper())

        def by_frequency() -> tf.Tensor:
            extra = [0, rows.size - inputs.shape[1], columns.size - inputs.shape[2], 0]
            margins = [[total // 2, total - total // 2] for total in extra]
            padded = tf.pad(inputs, margins) if any(extra) else inputs
            return frequency_conv2d(padded, kernel, self.strides, self._fuses(inputs.shape))

        least = self._least_frequency_batch(rows, columns)
        if inputs.shape[0] is None and 0 < least < math.inf:
            return tf.cond(tf.shape(inputs)[0] >= math.ceil(least), by_frequency, direct)
        return by_frequency() if (inputs.shape[0] or 0) >= least else direct()

    def _least_frequency_batch(self, rows: Axis, columns: Axis) -> float:
        """The batch size from which the convolution takes the frequency form, or infinity."""
        if self.implementation != "auto":
            return math.inf if self.implementation == "plain" else 0
        # Half precision has too few digits for the sums of a Fourier transform.
        if tf.as_dtype(self.compute_dtype).size < 4 or not runs_on_cpu():
            return math.inf
        return break_even_batch(rows, columns, *self.kernel.shape[2:])

    def _fuses(self, input_shape: tuple) -> bool:
        batch, (rows, columns) = input_shape[0], self._axes(input_shape)
        channels, filters = self.kernel.shape[2:]
        is_large = is_worth_fusing(batch, rows, columns, channels, filters, self.compute_dtype)
        return is_large and batch >= self._least_frequency_batch(rows, columns)

    def _after(self, conv: keras.Layer, images: tf.Tensor) -> tf.Tensor:
        """`self(conv(images))`, where possible with no transpose between the two."""
        if self.built and self.padding == "valid" and suits_patches(conv):
            shape = conv.compute_output_shape(images.shape)
            if self._fuses(shape):
                rows, columns = self._axes(shape)
                phases = convolve_into_phases(conv, images, rows, columns)
                kernel = tf.convert_to_tensor(self.kernel)
                return self._capsules(convolve_phases(phases, kernel, rows, columns, fused=True))
        return self(conv(images))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        rows, columns = self._axes(input_shape)
        return input_shape[0], self.num_types * rows.outputs * columns.outputs, self.num_atoms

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
