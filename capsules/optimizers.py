"""An optimizer that Keras has only in another form."""

from typing import Any

import keras


@keras.saving.register_keras_serializable(package="capsules")
class RMSpropFromOne(keras.optimizers.RMSprop):
    """TensorFlow 1's RMSprop, whose mean squares start at 1. Keras's start at 0."""

    def add_optimizer_variables(self, variables: Any, name: Any, initializer: Any = "zeros") -> Any:
        start = "ones" if name == "velocity" else initializer
        return super().add_optimizer_variables(variables, name, start)


def authors_rmsprop(learning_rate: Any, batch_size: int) -> RMSpropFromOne:
    """As Kosiorek and others set it for their stacked capsule autoencoder."""
    return RMSpropFromOne(learning_rate, rho=0.9, momentum=0.9, epsilon=0.01 / batch_size**2)
