"""Binomial blurs. They keep the pixel grid from showing at angles between the right angles."""

import numpy as np
import tensorflow as tf

from capsules.group.groups import total


def neighbours(planes: tf.Tensor, side: int = 3) -> list[list[tf.Tensor]]:
    """The side × side neighbours of each pixel of [N, H, W], by rows, with zeros outside."""
    _, height, width = planes.shape
    padded = tf.pad(planes, [[0, 0], [side // 2] * 2, [side // 2] * 2])
    return [[padded[:, r : r + height, c : c + width] for c in range(side)] for r in range(side)]


def smooth(images: tf.Tensor, passes: int) -> tf.Tensor:
    """Blurs [B, H, W, C] with (1, 2, 1) / 4 on both axes, `passes` times."""
    _, height, width, channels = images.shape
    x = tf.reshape(tf.transpose(images, [0, 3, 1, 2]), [-1, height, width])
    for _ in range(passes):
        (nw, n, ne), (w, centre, e), (sw, s, se) = neighbours(x)
        edges, corners = total(tf.stack([n, e, s, w])), total(tf.stack([ne, se, sw, nw]))
        x = centre / 4 + edges / 8 + corners / 16
    return tf.transpose(tf.reshape(x, [-1, channels, height, width]), [0, 2, 3, 1])


def halve(features: tf.Tensor) -> tf.Tensor:
    """Pools [B, S, S, C] to [B, S / 2, S / 2, C] with (1, 3, 3, 1) / 8 on both axes."""
    _, side, _, channels = features.shape
    distances = np.abs(np.arange(side) - (2 * np.arange(side // 2)[:, None] + 0.5))
    # Two matrix products, since a depthwise convolution has a slow gradient on a CPU.
    weights = tf.constant(np.maximum(0, 2 - distances) / 4, features.dtype)
    rows = weights @ tf.reshape(features, [-1, side, side * channels])
    pooled = weights @ tf.reshape(rows, [-1, side, channels])
    return tf.reshape(pooled, [-1, side // 2, side // 2, channels])
