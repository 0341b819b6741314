"""The schedule of the models that train on the spread loss."""

from typing import Any

import keras
import tensorflow as tf

from capsules.base import ImageModel

_FIRST_MARGIN, _LAST_MARGIN = 0.2, 0.9


class ScheduledModel(ImageModel):
    """Its rate falls along half a cosine, to learning_rate · decay_rate at `decay_steps`."""

    def compile(self, optimizer: str | keras.Optimizer | None = None, **kwargs: Any) -> None:
        """As in Keras, by default with Adam on that schedule."""
        if optimizer is None:
            hparams = self.hparams
            rate = keras.optimizers.schedules.CosineDecay(
                hparams.learning_rate, hparams.decay_steps, hparams.decay_rate
            )
            optimizer = keras.optimizers.Adam(rate)
        super().compile(optimizer, **kwargs)

    def margin(self) -> tf.Tensor:
        """The spread loss's margin, which grows during the first half of `decay_steps`."""
        step = tf.cast(self.optimizer.iterations, tf.float32) if self.compiled else 0.0
        progress = tf.minimum(2 * step / self.hparams.decay_steps, 1)
        return _FIRST_MARGIN + (_LAST_MARGIN - _FIRST_MARGIN) * progress
