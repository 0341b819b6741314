"""Upstream's optimizer and learning rate."""

from typing import Any

import keras
import tensorflow as tf

_RATE_FLOOR = 1e-6


@keras.saving.register_keras_serializable(package="capsules")
class FlooredDecay(keras.optimizers.schedules.ExponentialDecay):
    """max(1e-6, rate · decay_rate^(step / decay_steps))."""

    def __call__(self, step: Any) -> tf.Tensor:
        return tf.maximum(super().__call__(step), _RATE_FLOOR)


def upstream_adam(rate: float, decay_steps: int, decay_rate: float) -> keras.Optimizer:
    """Adam with TensorFlow 1's ε, which is a tenth of Keras's."""
    return keras.optimizers.Adam(FlooredDecay(rate, decay_steps, decay_rate), epsilon=1e-8)
