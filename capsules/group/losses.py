"""The spread loss."""

import keras
import tensorflow as tf

from capsules.ops import widen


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
