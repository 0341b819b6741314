"""What changes with the step: learning rates, and the spread loss's margin."""

from typing import Any

import keras
from keras import ops

from capsules.backend import Tensor

_RATE_FLOOR = 1e-6
_FIRST_MARGIN, _LAST_MARGIN = 0.2, 0.9


@keras.saving.register_keras_serializable(package="capsules")
class FlooredDecay(keras.optimizers.schedules.ExponentialDecay):
    """max(1e-6, rate · decay_rate^(step / decay_steps)), times a share that rises evenly to 1."""

    def __init__(self, *arguments: Any, warmup_steps: int = 0, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.warmup_steps = warmup_steps

    def __call__(self, step: Any) -> Tensor:
        rate = ops.maximum(super().__call__(step), _RATE_FLOOR)
        return rate * ops.minimum((ops.cast(step, rate.dtype) + 1) / (self.warmup_steps + 1), 1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"warmup_steps": self.warmup_steps}


@keras.saving.register_keras_serializable(package="capsules")
class DecayToATenth(keras.optimizers.schedules.ExponentialDecay):
    """Keras's exponential decay, which here stops at a tenth of the first rate."""

    def __call__(self, step: Any) -> Tensor:
        return ops.maximum(super().__call__(step), self.initial_learning_rate / 10)


def spread_margin(step: Tensor | int, decay_steps: int) -> Tensor:
    """The spread loss's margin, which grows during the first half of `decay_steps`."""
    progress = ops.minimum(2 * ops.cast(step, "float32") / decay_steps, 1)
    return _FIRST_MARGIN + (_LAST_MARGIN - _FIRST_MARGIN) * progress
