"""Convolutional capsules with local routing, after SegCaps (LaLonde and Bagci, 2018)."""

from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.layers import initializers
from capsules.layers.ops import widen
from capsules.layers.routing import route_votes


@keras.saving.register_keras_serializable(package="capsules")
class ConvCaps(keras.layers.Layer):
    """Takes a grid of capsules of any size, and gives another.

    A window of the children of type p casts one vote û_pj for each parent type j, by a
    convolution. At each position, the P votes are then routed by agreement, as in `LatentCaps`.

    Args:
        num_types: J, the parents at each position.
        num_atoms: D.
        kernel_size: One size, or (rows, columns).
        strides: One stride, or (rows, columns).
        padding: "same" or "valid".
        routing: The number of iterations.
        share_kernel: Give all child types one kernel, as SegCaps does. A parent then cannot tell
            them apart.

    Input shape:
        u [B, height, width, P, A]. A feature map [B, height, width, A] counts as one type.

    Output shape:
        v [B, rows, columns, J, D], which stays float32 under mixed precision.
    """

    def __init__(
        self,
        num_types: int = 4,
        num_atoms: int = 8,
        *,
        kernel_size: int | tuple[int, int] = 5,
        strides: int | tuple[int, int] = 1,
        padding: str = "same",
        routing: int = 3,
        share_kernel: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_types = checks.count("num_types", num_types)
        self.num_atoms = checks.count("num_atoms", num_atoms)
        self.kernel_size = checks.pair("kernel_size", kernel_size)
        self.strides = checks.pair("strides", strides)
        self.padding = checks.one_of("padding", padding, checks.PADDINGS)
        self.routing = checks.count("routing", routing)
        self.share_kernel = bool(share_kernel)
        self.input_spec = keras.InputSpec(min_ndim=4, max_ndim=5)

    def build(self, input_shape: tuple) -> None:
        if None in input_shape[3:]:
            raise ValueError(f"ConvCaps needs known types and atoms; got {input_shape}.")
        types, atoms = (1, *input_shape[3:])[-2:]
        filters = (1 if self.share_kernel else types) * self.num_types * self.num_atoms
        # The child types' kernels lie side by side along the last axis.
        self.kernel = self.add_weight(
            (*self.kernel_size, atoms, filters), "he_normal", name="kernel"
        )
        self.bias = self.add_weight(
            (self.num_types, self.num_atoms), initializers.bias(), name="bias", autocast=False
        )
        self.input_spec = keras.InputSpec(shape=(None, None, None, *input_shape[3:]))

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(inputs.shape)  # It refuses a grid that is too small.
        children = ops.unstack(inputs, axis=3) if len(inputs.shape) == 5 else [inputs]
        count, parents = len(children), (self.num_types, self.num_atoms)
        kernels = [self.kernel] * count if self.share_kernel else ops.split(self.kernel, count, 3)
        maps = [
            ops.conv(child, kernel, self.strides, self.padding, "channels_last")
            for child, kernel in zip(children, kernels, strict=True)
        ]
        votes = ops.reshape(widen(ops.concatenate(maps, axis=3)), [-1, count, *parents])
        outputs, _ = route_votes(votes, ops.convert_to_tensor(self.bias), self.routing, leaky=False)
        return ops.reshape(outputs, [*ops.shape(maps[0])[:3], *parents])

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        sides = []
        for side, size, stride in zip(
            input_shape[1:3], self.kernel_size, self.strides, strict=True
        ):
            lost = size - 1 if self.padding == "valid" else 0
            if side is not None and side <= lost:
                raise ValueError(
                    f"A {input_shape[1]}×{input_shape[2]} grid is too small for the kernel "
                    f'{self.kernel_size}. Use padding="same".'
                )
            sides.append(side and -(-(side - lost) // stride))
        return (input_shape[0], *sides, self.num_types, self.num_atoms)

    def get_config(self) -> dict[str, Any]:
        names = ["num_types", "num_atoms", "kernel_size", "strides"]
        names += ["padding", "routing", "share_kernel"]
        return super().get_config() | {name: getattr(self, name) for name in names}
