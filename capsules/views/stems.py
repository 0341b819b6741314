"""The two ways from square images [B, S, S, C] in [0, 1] to a grid of features [B, G, G, F]."""

import itertools
from typing import Any, ClassVar

import keras
from keras import ops
from PIL import Image

from capsules.backend import Tensor, constant
from capsules.layers.ops import widen
from capsules.views import resnet_weights
from capsules.views.augment import resizing_matrix

_MEAN, _DEVIATION = 0.45, 0.225  # Of ImageNet's pixels.
_SCRATCH_STRIDES = (2, 2, 1, 2)  # Any further convolution has 1.


def _kernel_shapes(widths: tuple[int, ...]) -> dict[str, tuple]:
    shapes = {"conv1": (7, 7, 3, 64)}
    for stage, (below, width) in enumerate(itertools.pairwise((64, *widths)), 1):
        for block, inputs in enumerate((below, width)):
            shapes[f"layer{stage}.{block}.conv1"] = (3, 3, inputs, width)
            shapes[f"layer{stage}.{block}.conv2"] = (3, 3, width, width)
        if below != width:
            shapes[f"layer{stage}.0.downsample.0"] = (1, 1, below, width)
    return shapes


def _padded(x: Tensor, margin: int) -> Tensor:
    """On all sides, as PyTorch does. `same` is lopsided at a stride of 2."""
    return ops.pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]]) if margin else x


class ResNetStem(keras.layers.Layer):
    """The first three stages of ResNet-18 (He et al., 2016), which are never trained here."""

    stage_widths: ClassVar[tuple[int, ...]] = (64, 128, 256)

    def build(self, input_shape: tuple) -> None:
        def frozen(name: str, shape: tuple, initializer: str) -> keras.Variable:
            name = name.replace(".", "_")
            return self.add_weight(shape, initializer, trainable=False, name=name)

        shapes = _kernel_shapes(self.stage_widths)
        self._order = tuple(shapes)
        self.kernels = [frozen(f"{n}_kernel", shape, "lecun_normal") for n, shape in shapes.items()]
        self.biases = [frozen(f"{n}_bias", shape[3:], "zeros") for n, shape in shapes.items()]

    def load(self, folder: str | None) -> None:
        """From that folder, or else from the model hub."""
        found = resnet_weights.read(folder, _kernel_shapes(self.stage_widths)).values()
        for kernel, bias, values in zip(self.kernels, self.biases, found, strict=True):
            kernel.assign(values[0])
            bias.assign(values[1])

    def _conv(self, x: Tensor, name: str, stride: int = 1) -> Tensor:
        index = self._order.index(name)
        kernel, bias = self.kernels[index], self.biases[index]
        if stride == 1:
            return ops.conv(x, kernel, 1, "same", "channels_last") + bias
        x = _padded(x, kernel.shape[0] // 2)
        return ops.conv(x, kernel, stride, "valid", "channels_last") + bias

    def stages(self, x: Tensor) -> Tensor:
        """Standardized RGB [B, S, S, 3] → the output of `layer3` [B, S / 16, S / 16, 256]."""
        x = ops.relu(self._conv(x, "conv1", 2))
        x = ops.max_pool(_padded(x, 1), 3, 2, "valid", "channels_last")
        for stage, block in itertools.product(range(1, len(self.stage_widths) + 1), (0, 1)):
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            change = ops.relu(self._conv(x, f"{name}.conv1", stride))
            kept = x if stride == 1 else self._conv(x, f"{name}.downsample.0", stride)
            x = ops.relu(self._conv(change, f"{name}.conv2") + kept)
        return x

    def standardized_rgb(self, squares: Tensor) -> Tensor:
        """Grey is repeated, and any other number of channels is blended into three bands."""
        if (channels := squares.shape[3]) != 3:
            blend = resizing_matrix(channels, 3, Image.Resampling.BILINEAR)
            squares = ops.matmul(squares, constant(blend.T, squares))
        return (squares - _MEAN) / _DEVIATION

    def call(self, squares: Tensor) -> Tensor:
        features = self.stages(self.standardized_rgb(squares))
        pooled = ops.average_pool(features, 2, 2, "valid", "channels_last")
        # The root evens out strong features. At 0 it would have no gradient for the pixels.
        return ops.sqrt(widen(pooled) + 1e-12)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], input_shape[1] // 32, input_shape[2] // 32, self.stage_widths[-1])


class ScratchStem(keras.layers.Layer):
    """3×3 convolutions with batch norm and ReLU, trained with the capsules."""

    def __init__(self, widths: tuple[int, ...], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        strides = itertools.chain(_SCRATCH_STRIDES, itertools.repeat(1))
        options = {"dtype": self.dtype_policy}
        self.convs = [
            keras.layers.Conv2D(width, 3, stride, "same", use_bias=False, **options)
            for width, stride in zip(widths, strides, strict=False)
        ]
        self.norms = [keras.layers.BatchNormalization(momentum=0.9, **options) for _ in widths]

    def build(self, input_shape: tuple) -> None:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            conv.build(input_shape)
            input_shape = conv.compute_output_shape(input_shape)
            norm.build(input_shape)

    def call(self, squares: Tensor, training: bool = False) -> Tensor:
        x = (squares - _MEAN) / _DEVIATION
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = ops.relu(norm(conv(x), training=training))
        return widen(x)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        for conv in self.convs:
            input_shape = conv.compute_output_shape(input_shape)
        return input_shape
