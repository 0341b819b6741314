"""Losses, one value for each image, in the (y_true, y_pred) order that `compile` expects."""

import keras
import tensorflow as tf

from capsules.layers.ops import require, widen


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
        targets: Class indices [B], or T [B, classes] with 1 for each class that is present.
        lengths: |v| [B, classes].
    """
    lengths = widen(lengths)
    targets = _as_rows(targets, lengths)
    too_short = targets * tf.square(tf.nn.relu(0.9 - lengths))
    too_long = (1 - targets) * tf.square(tf.nn.relu(lengths - 0.1))
    return tf.reduce_mean(too_short / 2 + too_long / 4, axis=-1)


@keras.saving.register_keras_serializable(package="capsules")
def spread_loss(
    targets: tf.Tensor, activations: tf.Tensor, margin: float | tf.Tensor = 0.9
) -> tf.Tensor:
    """Σ max(0, margin − (a_t − a_j))² over each class t that is present and each j that is not.

    Args:
        targets: Class indices [B], or [B, classes] with 1 for each class that is present.
        activations: a [B, classes].
        margin: The lead that is enough.
    """
    a = widen(activations)
    targets = _as_rows(targets, a)
    shortfall = tf.nn.relu(tf.cast(margin, a.dtype) - (a[:, :, None] - a[:, None]))  # [B, t, j]
    return tf.reduce_sum(targets[:, :, None] * (1 - targets[:, None]) * shortfall**2, axis=[1, 2])


def label_rule(classes: int) -> str:
    return f"Labels must be class indices from 0 to {classes - 1}, or one-hot rows."


def checked_indices(labels: tf.Tensor, classes: int) -> tf.Tensor:
    """Floats as int32. The graph stops at one that is no class."""
    require((labels >= 0) & (labels < classes) & (labels == tf.floor(labels)), label_rule(classes))
    return tf.cast(labels, tf.int32)


def _as_rows(targets: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """Class indices, [B] or [B, 1], as one-hot rows like the scores. Rows stay as they are."""
    targets, classes = tf.cast(targets, scores.dtype), scores.shape[-1]
    if targets.shape.is_compatible_with(scores.shape):
        return targets
    if not any(targets.shape.is_compatible_with(scores.shape[:-1] + end) for end in ([], [1])):
        raise ValueError(f"{label_rule(classes)} Got the shape {targets.shape} for {scores.shape}.")
    indices = tf.reshape(checked_indices(targets, classes), tf.shape(scores)[:-1])
    return tf.one_hot(indices, classes, dtype=scores.dtype)


def _softmax_loss(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=-1)


def _sigmoid_loss(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    # Upstream halves the targets.
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets / 2, logits), axis=-1)


CLASS_LOSSES = {"margin": margin_loss, "softmax": _softmax_loss, "sigmoid": _sigmoid_loss}
