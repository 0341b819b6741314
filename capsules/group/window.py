"""Cutting a square window out of each image, and putting one back, in whole pixels."""

import tensorflow as tf


def centre_of_mass(images: tf.Tensor) -> tf.Tensor:
    """Its (row, column) from the middle of [B, H, W, C], as whole numbers [B, 2]. 0 if blank."""
    ink = tf.reduce_sum(tf.abs(tf.cast(images, tf.float64)), axis=3)
    offsets = []
    for axis, size in ((2, images.shape[1]), (1, images.shape[2])):
        profile = tf.reduce_sum(ink, axis)
        places = tf.range(size, dtype=tf.float64) - (size - 1) / 2
        offsets.append(
            tf.math.divide_no_nan(tf.reduce_sum(profile * places, 1), tf.reduce_sum(profile, 1))
        )
    offsets = tf.stack(offsets, axis=1)
    # Halves go inwards whatever the last bits say, so that a turned image has the turned offset.
    return tf.cast(tf.sign(offsets) * tf.floor(tf.abs(offsets) + 0.499999), tf.int32)


def cut(images: tf.Tensor, offsets: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """The [B, *size, C] around each image's middle plus its offset [B, 2], with zeros outside.

    Where a side and the window's differ in parity, the middle falls between two pixels, and
    they are averaged: choosing one would favour a direction.
    """

    def picks(axis: int) -> tf.Tensor:  # [B, window, image]
        wanted, stored = (
            tf.range(side, dtype=images.dtype) - (side - 1) / 2
            for side in (size[axis], images.shape[1 + axis])
        )
        wanted = wanted + tf.cast(offsets[:, axis, None], images.dtype)
        return tf.nn.relu(1 - tf.abs(wanted[..., None] - stored))

    planes = tf.transpose(images, [0, 3, 1, 2])
    planes = tf.matmul(picks(0)[:, None] @ planes, picks(1)[:, None], transpose_b=True)
    return tf.transpose(planes, [0, 2, 3, 1])
