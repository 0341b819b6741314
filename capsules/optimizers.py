"""An optimizer that Keras has only in another form."""

from typing import Any

import keras
from keras import ops


@keras.saving.register_keras_serializable(package="capsules")
class RMSpropFromOne(keras.optimizers.RMSprop):
    """TensorFlow 1's RMSprop, whose mean squares start at 1. Keras's start at 0."""

    def build(self, variables: Any) -> None:
        if not self.built:
            super().build(variables)
            for mean_square in self._velocities:
                mean_square.assign(ops.ones_like(mean_square))


def authors_rmsprop(learning_rate: Any, batch_size: int) -> RMSpropFromOne:
    """As Kosiorek and others set it for their stacked capsule autoencoder."""
    return RMSpropFromOne(learning_rate, rho=0.9, momentum=0.9, epsilon=0.01 / batch_size**2)
