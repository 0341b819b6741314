"""The plain ground that an object lies on, and the object's ink."""

import keras
import tensorflow as tf


def border_quartile(images: tf.Tensor, quarters: int) -> tf.Tensor:
    """Of the pixels around the edge of [B, H, W, C], as [B, 1, 1, C]."""
    sides = [images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]]
    border = tf.transpose(tf.concat(sides, axis=1), [0, 2, 1])  # [B, C, pixels]
    last = keras.ops.shape(border)[2] - 1
    return tf.sort(border)[:, None, None, :, last * quarters // 4]


def ground_of(images: tf.Tensor) -> tf.Tensor:
    """The colour [B, 1, 1, C] of the plain ground: the median of the border."""
    return border_quartile(images, 2)


def _ink_direction(ground: tf.Tensor) -> tf.Tensor:
    is_light = tf.reduce_mean(ground, axis=3, keepdims=True) > 0.5
    return 1 - 2 * tf.cast(is_light, ground.dtype)


def to_ink(images: tf.Tensor, ground: tf.Tensor) -> tf.Tensor:
    """The difference from the ground, which is positive for light on dark and dark on light."""
    return _ink_direction(ground) * (images - ground)


def from_ink(ink: tf.Tensor, ground: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(ground + _ink_direction(ground) * ink, 0, 1)
