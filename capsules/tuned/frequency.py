"""A strided convolution as matrix products in the frequency domain.

Splitting image and kernel into their stride × stride phases leaves a stride-1 correlation
on a smaller grid, and a cyclic correlation over that grid gives its valid outputs exactly.
After a real DFT each frequency is one product over channels. docs/speed.md derives it.

Axes: B batch, C input channels, F output channels (filters), Q = stride² phases,
N real products in one band of frequencies.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from capsules.tuned.xla import may_fuse

# A complex product x·k takes three real ones, Re(a·x)·Re(a·k), one for each selector a.
# The weights put them together again.
_SELECTORS = np.array([1, -1j, 1 - 1j])
_WEIGHTS = np.array([1 - 1j, -1 - 1j, 1j])


_MAX_KERNEL_BYTES = 2**30
# The transforms wait on memory, so their multiplications cost more than those of the core.
_TRANSFORM_PENALTY = 3
# What it costs to launch the extra operations, in multiplications.
_LAUNCH_COST = 5e7
# The multiplications of a batch from which XLA is worth compiling for.
_LEAST_FUSED_CORE = 2**31


@dataclasses.dataclass(frozen=True)
class Axis:
    """One spatial axis of a valid convolution."""

    size: int
    kernel: int
    stride: int

    @property
    def outputs(self) -> int:
        return (self.size - self.kernel) // self.stride + 1

    @property
    def taps(self) -> int:
        """The length of one phase of the kernel."""
        return math.ceil(self.kernel / self.stride)

    @property
    def grid(self) -> int:
        """The length of one phase of the input, which is the length of the DFT."""
        return self.outputs + self.taps - 1


@dataclasses.dataclass(frozen=True)
class _Band:
    """The transforms for one row frequency, whose R parts are (real) or (real, imaginary)."""

    input_rows: np.ndarray  # [R, grid rows]
    input_columns: np.ndarray  # [N, R·grid columns]
    kernel_rows: np.ndarray  # [R, row taps]
    kernel_columns: np.ndarray  # [N, R·column taps]
    output_columns: np.ndarray  # [R·output columns, N]
    output_rows: np.ndarray  # [output rows, R]


def _wave(frequency: int | np.ndarray, period: int, count: int) -> np.ndarray:
    """exp(2πi·frequency·n / period) for n below count, along a new last axis."""
    return np.exp(2j * np.pi * np.multiply.outer(frequency, np.arange(count)) / period)


def _band(row_frequency: int, rows: Axis, columns: Axis) -> _Band:
    # A real signal's spectrum is conjugate-symmetric, so half of the plane is enough. A row
    # frequency that is its own mirror image holds both halves, and keeps half of its columns.
    is_real = 2 * row_frequency % rows.grid == 0
    products: list[tuple[int, complex, complex]] = []
    for frequency in range(columns.grid // 2 + 1 if is_real else columns.grid):
        if is_real and 2 * frequency % columns.grid == 0:
            products.append((frequency, 1, 1))
        else:
            products += [(frequency, a, 2 * w) for a, w in zip(_SELECTORS, _WEIGHTS, strict=True)]
    frequencies, selectors, weights = (np.array(column) for column in zip(*products, strict=True))

    def parts(z: np.ndarray) -> list[np.ndarray]:
        return [z.real] if is_real else [z.real, z.imag]

    def row_wave(count: int) -> np.ndarray:
        return _wave(row_frequency, rows.grid, count)  # [count]

    def column_wave(scales: np.ndarray, count: int) -> np.ndarray:
        return scales[:, None] * _wave(frequencies, columns.grid, count)  # [N, count]

    # The kernel takes the conjugate wave of the input's, which makes this a correlation.
    return _Band(
        input_rows=np.stack(parts(row_wave(rows.grid).conj())),
        input_columns=np.hstack(parts(column_wave(selectors.conj(), columns.grid))),
        kernel_rows=np.stack(parts(row_wave(rows.taps))),
        kernel_columns=np.hstack(parts(column_wave(selectors, columns.taps).conj())),
        output_columns=np.hstack(parts(column_wave(weights / columns.grid, columns.outputs))).T,
        output_rows=np.stack(parts(row_wave(rows.outputs).conj() / rows.grid), axis=1),
    )


@functools.cache
def _bands(rows: Axis, columns: Axis) -> list[_Band]:
    return [_band(frequency, rows, columns) for frequency in range(rows.grid // 2 + 1)]


def product_count(rows: Axis, columns: Axis) -> int:
    """The real products over channels that an image takes: 382 on a 16×16 grid."""
    real = (2 - rows.grid % 2) * (2 - columns.grid % 2)
    return real + 3 * (rows.grid * columns.grid - real) // 2


def _core_size(rows: Axis, columns: Axis, channels: int, filters: int) -> int:
    """The values in the transformed kernel, and so the core's multiplications for one image."""
    return product_count(rows, columns) * rows.stride * columns.stride * channels * filters


def break_even_batch(rows: Axis, columns: Axis, channels: int, filters: int) -> float:
    """The batch size from which this form beats the direct one on a CPU, or infinity."""
    points = rows.grid * columns.grid
    phased_channels = rows.stride * columns.stride * channels
    core = _core_size(rows, columns, channels, filters)
    if 4 * core > _MAX_KERNEL_BYTES:
        return math.inf
    transforms = points * (rows.grid + 3 * columns.grid) * (phased_channels + filters)
    direct = rows.outputs * columns.outputs * rows.kernel * columns.kernel * channels * filters
    saved_per_image = direct - core - _TRANSFORM_PENALTY * transforms
    paid_once = _TRANSFORM_PENALTY * core * 4 * columns.taps + _LAUNCH_COST
    return paid_once / saved_per_image if saved_per_image > 0 else math.inf


def is_worth_fusing(
    batch: int | None, rows: Axis, columns: Axis, channels: int, filters: int, dtype: str
) -> bool:
    """Whether XLA's products repay their compilation."""
    core = _core_size(rows, columns, channels, filters)
    return may_fuse(batch, dtype) and (batch or 0) * core >= _LEAST_FUSED_CORE


_xla_product = tf.function(lambda a, b: a @ b, jit_compile=True, autograph=False)


@tf.custom_gradient
def _fused_product(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """a·b. On a CPU, XLA's product is the faster, unless a large operand is transposed."""

    def gradient(d: tf.Tensor) -> tuple[tf.Tensor | None, tf.Tensor]:
        if a.shape.rank == 2:  # The constant matrix of a transform.
            return None, _xla_product(tf.transpose(a), d)
        return tf.matmul(d, b, transpose_b=True), tf.matmul(a, d, transpose_a=True)

    return _xla_product(a, b), gradient


def _resize(x: tf.Tensor, sizes: dict[int, int]) -> tf.Tensor:
    """Cuts or zero-pads the end of each given axis. Joining is much faster than `tf.pad`."""
    for axis, size in sizes.items():
        missing = size - x.shape[axis]
        if missing < 0:
            x = x[(*[slice(None)] * axis, slice(size))]
        elif missing > 0:
            shape = [tf.shape(x)[a] if now is None else now for a, now in enumerate(x.shape)]
            shape[axis] = missing
            x = tf.concat([x, tf.zeros(shape, x.dtype)], axis)
    return x


def frequency_conv2d(
    images: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int], fused: bool = False
) -> tf.Tensor:
    """Computes `tf.nn.conv2d(images, kernel, strides, "VALID")`.

    Args:
        images: [B, height, width, C]. Only B may be unknown.
        kernel: [kernel height, kernel width, C, F].
        strides: Along rows and along columns.
        fused: Let XLA compile the products. B must then be known.

    Returns:
        [B, output rows, output columns, F].
    """
    rows, columns = (Axis(images.shape[a + 1], kernel.shape[a], strides[a]) for a in (0, 1))
    channels = kernel.shape[2]
    # With the spatial axes first, every transform is a plain product with no transpose.
    images = _resize(images, {1: rows.grid * rows.stride, 2: columns.grid * columns.stride})
    images = tf.reshape(
        images, [-1, rows.grid, rows.stride, columns.grid, columns.stride * channels]
    )
    images = tf.transpose(images, [1, 3, 0, 2, 4])
    images = tf.reshape(
        images, [rows.grid, columns.grid, -1, rows.stride * columns.stride * channels]
    )
    return convolve_phases(images, kernel, rows, columns, fused)


def convolve_phases(
    images: tf.Tensor, kernel: tf.Tensor, rows: Axis, columns: Axis, fused: bool
) -> tf.Tensor:
    """`frequency_conv2d` of images that are in phases: [grid rows, grid columns, B, Q·C]."""
    phased_channels, filters = images.shape[3], kernel.shape[3]
    bands = _bands(rows, columns)
    multiply = _fused_product if fused else tf.matmul

    def transform(matrix: np.ndarray, x: tf.Tensor) -> tf.Tensor:
        """Applies a constant matrix to the leading axes of x, and flattens the others."""
        return multiply(tf.constant(matrix, x.dtype), tf.reshape(x, [matrix.shape[1], -1]))

    def split_rows(matrices: list[np.ndarray], x: tf.Tensor) -> list[tf.Tensor]:
        """Applies each band's row transform, reading x only once."""
        return tf.split(transform(np.vstack(matrices), x), [len(matrix) for matrix in matrices])

    kernel = _resize(kernel, {0: rows.taps * rows.stride, 1: columns.taps * columns.stride})
    kernel = tf.reshape(kernel, [rows.taps, rows.stride, columns.taps, -1])
    kernel = tf.transpose(kernel, [0, 2, 1, 3])
    kernel = tf.reshape(kernel, [rows.taps, columns.taps, phased_channels, filters])

    # Rows that lie a large power of two apart evict one another from the cache, which halves
    # the speed of TensorFlow's transforms. One more channel, of zeros, sets them off.
    if phased_channels % 128 == 0 and not fused:
        phased_channels += 1
        images, kernel = (
            _resize(images, {3: phased_channels}),
            _resize(kernel, {2: phased_channels}),
        )

    image_bands = split_rows([band.input_rows for band in bands], images)
    kernel_bands = split_rows([band.kernel_rows for band in bands], kernel)
    outputs = []
    for band, x, k in zip(bands, image_bands, kernel_bands, strict=True):
        count = len(band.input_columns)
        x = tf.reshape(transform(band.input_columns, x), [count, -1, phased_channels])
        k = tf.reshape(transform(band.kernel_columns, k), [count, phased_channels, filters])
        outputs.append(transform(band.output_columns, multiply(x, k)))  # [R·columns, B·F]

    y = transform(np.hstack([band.output_rows for band in bands]), tf.concat(outputs, 0))
    y = tf.reshape(y, [rows.outputs, columns.outputs, -1, filters])
    return tf.transpose(y, [2, 0, 1, 3])
