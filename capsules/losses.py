"""Losses, one value for each image, in the (y_true, y_pred) order that `compile` expects."""

import keras
import tensorflow as tf

from capsules.ops import widen


@keras.saving.register_keras_serializable(package="capsules")
def reconstruction_loss(images: tf.Tensor, reconstructions: tf.Tensor) -> tf.Tensor:
    """The squared error summed over pixels: two [B, ...] → [B]."""
    reconstructions = widen(reconstructions)
    images = tf.reshape(tf.cast(images, reconstructions.dtype), tf.shape(reconstructions))
    errors = tf.square(images - reconstructions)
    return tf.reduce_sum(errors, axis=list(range(1, reconstructions.shape.rank)))


@keras.saving.register_keras_serializable(package="capsules")
def margin_loss(targets: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """½·T·max(0, 0.9 − |v|)² + ¼·(1 − T)·max(0, |v| − 0.1)², averaged over the classes.

    Args:
        targets: T [B, classes], 1 for each class that is present.
        lengths: |v| [B, classes].
    """
    lengths = widen(lengths)
    targets = tf.cast(targets, lengths.dtype)
    if not targets.shape.is_compatible_with(lengths.shape):
        raise ValueError(f"margin_loss needs one-hot targets {lengths.shape}; got {targets.shape}.")
    too_short = targets * tf.square(tf.nn.relu(0.9 - lengths))
    too_long = (1 - targets) * tf.square(tf.nn.relu(lengths - 0.1))
    return tf.reduce_mean(too_short / 2 + too_long / 4, axis=-1)


@keras.saving.register_keras_serializable(package="capsules")
def spread_loss(
    targets: tf.Tensor, activations: tf.Tensor, margin: float | tf.Tensor = 0.9
) -> tf.Tensor:
    """Σ max(0, margin − (a_t − a_j))² over each class t that is present and each j that is not.

    Args:
        targets: [B, classes], 1 for each class that is present.
        activations: a [B, classes].
        margin: The lead that is enough.
    """
    a = widen(activations)
    targets = tf.cast(targets, a.dtype)
    if not targets.shape.is_compatible_with(a.shape):
        raise ValueError(f"spread_loss needs one-hot targets {a.shape}; got {targets.shape}.")
    shortfall = tf.nn.relu(tf.cast(margin, a.dtype) - (a[:, :, None] - a[:, None]))  # [B, t, j]
    return tf.reduce_sum(targets[:, :, None] * (1 - targets[:, None]) * shortfall**2, axis=[1, 2])


def _softmax_loss(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=-1)


def _sigmoid_loss(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    # Upstream halves the targets.
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets / 2, logits), axis=-1)


CLASS_LOSSES = {"margin": margin_loss, "softmax": _softmax_loss, "sigmoid": _sigmoid_loss}
