"""Binomial blurs. They keep the pixel grid from showing at angles between the right angles."""

import numpy as np
from keras import ops

from capsules.backend import Tensor, constant
from capsules.group.groups import total


def neighbours(planes: Tensor, side: int = 3) -> list[list[Tensor]]:
    """The side × side neighbours of each pixel of [N, H, W], by rows, with zeros outside."""
    _, height, width = planes.shape
    padded = ops.pad(planes, [[0, 0], [side // 2] * 2, [side // 2] * 2])
    return [[padded[:, r : r + height, c : c + width] for c in range(side)] for r in range(side)]


def smooth(images: Tensor, passes: int) -> Tensor:
    """Blurs [B, H, W, C] with (1, 2, 1) / 4 on both axes, `passes` times."""
    _, height, width, channels = images.shape
    x = ops.reshape(ops.transpose(images, [0, 3, 1, 2]), [-1, height, width])
    for _ in range(passes):
        (nw, n, ne), (w, centre, e), (sw, s, se) = neighbours(x)
        edges, corners = total(ops.stack([n, e, s, w])), total(ops.stack([ne, se, sw, nw]))
        x = centre / 4 + edges / 8 + corners / 16
    return ops.transpose(ops.reshape(x, [-1, channels, height, width]), [0, 2, 3, 1])


def halve(features: Tensor) -> Tensor:
    """Pools [B, S, S, C] to [B, S / 2, S / 2, C] with (1, 3, 3, 1) / 8 on both axes."""
    _, side, _, channels = features.shape
    distances = np.abs(np.arange(side) - (2 * np.arange(side // 2)[:, None] + 0.5))
    # Two matrix products, since a depthwise convolution has a slow gradient on a CPU.
    weights = constant(np.maximum(0, 2 - distances) / 4, features)
    rows = weights @ ops.reshape(features, [-1, side, side * channels])
    pooled = weights @ ops.reshape(rows, [-1, side, channels])
    return ops.reshape(pooled, [-1, side // 2, side // 2, channels])
