"""The callback that applies lifetime sparsity."""

import math
import warnings

import keras

from capsules import checks
from capsules.layers.ops import layers_in
from capsules.layers.sparsity import SparseMask, band_for


def _unmet_band(layer: SparseMask) -> str | None:
    """What to tell the user, if no frequencies that sum to 1 lie within the layer's band."""
    if not layer.built or layer.mask_type != "weighted-routing":
        return None
    count, low, high = layer.boost.shape[0], layer.target_min_freq, layer.target_max_freq
    if low <= 1 / count <= high:
        return None
    least, most = band_for(count)
    return (
        f"{count} capsules win {1 / count:.3g} of the images on average, so they cannot all keep "
        f"to the band {low:g}–{high:g} (target_min_freq to target_max_freq). Leave those and "
        f"auto_band unset, for capsules.band_for({count}): {least:.3g}–{most:.3g}."
    )


class Boosting(keras.callbacks.Callback):
    """Updates the boosts of every `SparseMask` in the model after every 50th training batch.

    Batches are counted by the layers' saved counters, so the rhythm holds across epochs,
    calls of `fit`, and saving and loading.

    Args:
        every: The number of batches between updates.
    """

    def __init__(self, every: int = 50) -> None:
        super().__init__()
        self.every = checks.count("every", every)

    def on_train_begin(self, logs: dict | None = None) -> None:
        masks = layers_in(self.model, SparseMask)
        if not masks:
            raise ValueError("Boosting needs a model that holds a SparseMask layer.")
        for advice in set(map(_unmet_band, masks)) - {None}:
            warnings.warn(str(advice), stacklevel=2)
        self._stride = getattr(self.model, "steps_per_execution", 1)
        if self.every % self._stride:
            raise ValueError(
                f"steps_per_execution={self._stride} must divide the {self.every} batches between "
                "boosts, since callbacks run only between executions."
            )
        self._start = [int(layer.steps.numpy()) if layer.built else 0 for layer in masks]
        self._batches = self._next_look = 0

    def on_train_batch_end(self, batch: int, logs: dict | None = None) -> None:
        # Reading a counter stalls an accelerator, so it waits until a boost may be due.
        self._batches += self._stride
        if self._batches < self._next_look:
            return
        waits = []
        # Under JAX, asking for `self.model` is what brings the state back into the variables.
        for layer, start in zip(layers_in(self.model, SparseMask), self._start, strict=True):
            steps, last = int(layer.steps.numpy()), int(layer.last_boost_step.numpy())
            if steps // self.every > last // self.every:
                layer.update_boost()
            pace = max(1, math.ceil((steps - start) / self._batches))  # A shared layer's is more.
            waits.append((self.every - steps % self.every) // pace)
        self._next_look = self._batches + min(waits)
