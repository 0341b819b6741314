"""Oriented edges: a description of an image that small displacements of a stroke barely change.

These are the gradient direction features of digit recognition (Liu, Nakashima, Sako and
Fujisawa, 2003). Wei and others (2022) showed that such features make good targets to predict.
"""

import numpy as np
from keras import ops

from capsules.backend import Tensor, constant

DIRECTIONS, CELLS = 8, 6

_BLUR = 0.45  # The standard deviation of a cell's window, in cells.
_TINY = 1e-6


def oriented_edges(images: Tensor) -> Tensor:
    """The root of the mean edge strength in each cell and direction.

    A Sobel gradient g at the angle φ to a direction gives it |g|·max(0, cos φ)⁵.

    Args:
        images: [B, S, S, C].

    Returns:
        [B, CELLS, CELLS, C·DIRECTIONS].
    """
    _, size, _, channels = images.shape
    planes = ops.reshape(ops.transpose(images, [0, 3, 1, 2]), [-1, size, size, 1])
    sobel = np.outer([1, 2, 1], [-1, 0, 1]) / 4
    angles = 2 * np.pi * np.arange(DIRECTIONS) / DIRECTIONS
    kernels = sobel[..., None] * np.cos(angles) + sobel.T[..., None] * np.sin(angles)
    along = ops.conv(planes, constant(kernels[:, :, None], images), 1, "same", "channels_last")
    squared = ops.square(along)
    # Two directions at right angles make up |g|².
    strength = squared[..., :1] + squared[..., DIRECTIONS // 4, None] + _TINY
    votes = ops.relu(along) * ops.square(squared / strength)  # [B·C, S, S, DIRECTIONS]

    distance = (np.arange(size) + 0.5) * CELLS / size - (np.arange(CELLS)[:, None] + 0.5)
    window = np.exp(-0.5 * (distance / _BLUR) ** 2)  # [CELLS, S]
    window = constant(window / window.sum(axis=1, keepdims=True), images)
    cells = ops.einsum("bpwd,qw->bpqd", ops.einsum("bhwd,ph->bpwd", votes, window), window)
    cells = ops.reshape(ops.sqrt(cells + _TINY), [-1, channels, CELLS, CELLS, DIRECTIONS])
    return ops.reshape(
        ops.transpose(cells, [0, 2, 3, 1, 4]), [-1, CELLS, CELLS, channels * DIRECTIONS]
    )
