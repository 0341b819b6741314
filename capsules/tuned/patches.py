"""A convolution as one product with image patches, in the layout that the next one reads.

`capsules.tuned.frequency` wants its input in phases. Ordering the patches that way costs much less
than transposing the wide feature map.
"""

import keras
import numpy as np
import tensorflow as tf

from capsules.tuned.frequency import Axis


def suits_patches(conv: keras.Layer) -> bool:
    """Whether this is an ordinary, valid convolution, with patches no wider than its output."""
    return (
        type(conv) is keras.layers.Conv2D
        and (conv.strides, conv.dilation_rate, conv.groups) == ((1, 1), (1, 1), 1)
        and (conv.padding, conv.data_format) == ("valid", "channels_last")
        and conv.use_bias
        and np.prod(conv.kernel.shape[:3]) <= conv.filters
    )


def _pixel_indices(axis: Axis, patch: int) -> np.ndarray:
    """Where each patch lies along one axis of the image: [grid, stride, patch]."""
    # Positions past the feature map meet only the next kernel's zeros, so any pixels will do.
    starts = np.minimum(np.arange(axis.grid * axis.stride), axis.size - 1)
    return starts.reshape(axis.grid, axis.stride, 1) + np.arange(patch)


@tf.function(jit_compile=True, autograph=False)
def _patches(images: tf.Tensor, rows: Axis, columns: Axis, size: tuple[int, int]) -> tf.Tensor:
    """[B, H, W, C] → [grid rows · grid columns · B · phases, patch rows · patch columns · C]."""
    batch, _, width, channels = images.shape
    down = _pixel_indices(rows, size[0])[:, None, :, None, :, None, None]
    across = _pixel_indices(columns, size[1])[None, :, None, :, None, :, None]
    indices = (down * width + across) * channels + np.arange(channels)
    pixels = tf.transpose(tf.reshape(images, [batch, -1]))
    patches = tf.gather(pixels, indices.reshape(rows.grid * columns.grid, -1))
    return tf.reshape(tf.transpose(patches, [0, 2, 1]), [-1, size[0] * size[1] * channels])


def convolve_into_phases(
    conv: keras.layers.Conv2D, images: tf.Tensor, rows: Axis, columns: Axis
) -> tf.Tensor:
    """`conv(images)` as [grid rows, grid columns, B, phases · filters], for these next axes."""
    patches = _patches(images, rows, columns, conv.kernel_size)
    kernel = tf.reshape(conv.kernel, [-1, conv.filters])
    features = conv.activation(tf.nn.bias_add(patches @ kernel, conv.bias))
    return tf.reshape(features, [rows.grid, columns.grid, images.shape[0], -1])
