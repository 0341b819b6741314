"""What is learned of a frozen stem's grids in closed form, before any training step."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops
from sklearn.utils.extmath import randomized_svd

from capsules.backend import Tensor

_PRINCIPAL_AXES = 384
_SHRINKAGE = 0.3  # Without it, an axis that happens not to vary would be magnified without end.
_TINY = 1e-6


class Calibration(keras.layers.Layer):
    """Standardizes a grid, and finds its steady components.

    These lie along the axes on which images differ most from each other, for how much each
    differs among its own views. That is Fisher's discriminant, with each image as a class.
    """

    def __init__(self, components: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.components = components

    def build(self, input_shape: tuple) -> None:
        def state(name: str, shape: tuple, initializer: str) -> keras.Variable:
            return self.add_weight(shape, initializer, trainable=False, name=name)

        self.mean = state("mean", input_shape[1:], "zeros")
        self.deviation = state("deviation", (), "ones")
        self.axes = state("axes", (math.prod(input_shape[1:]), self.components), "lecun_normal")
        self.is_fitted = state("is_fitted", (), "zeros")

    def call(self, grids: Tensor) -> Tensor:
        return (grids - self.mean) / self.deviation

    def steady(self, standardized: Tensor) -> Tensor:
        """[B, G, G, F] → [B, components], whose mean square length is 1 on the training images."""
        return ops.matmul(ops.reshape(standardized, [-1, self.axes.shape[0]]), self.axes)

    def fit(self, grids: np.ndarray) -> None:
        """From the grids of several views of each image, [N, V, G, G, F]."""
        count, views = grids.shape[:2]
        mean = grids.mean(axis=(0, 1), dtype=np.float64).astype(np.float32)
        sample = (grids[:, :2] - mean).reshape(2 * count, -1)
        deviation = max(float(sample.std()), _TINY)
        principal = randomized_svd(sample, _PRINCIPAL_AXES, n_iter=3, random_state=0)[2].T
        reduced = np.stack(
            [(grids[:, view] - mean).reshape(count, -1) @ principal for view in range(views)], 1
        ).astype(np.float64)  # [N, V, axes]
        reduced /= deviation

        centres = reduced.mean(axis=1)
        changes = (reduced - centres[:, None]).reshape(count * views, -1)
        within, turn = np.linalg.eigh(changes.T @ changes / len(changes))
        whitening = turn / np.sqrt(within + _SHRINKAGE * within.mean() + _TINY)
        whitened = centres @ whitening
        between, turn = np.linalg.eigh(whitened.T @ whitened / count)  # From the least.
        between, turn = between[::-1][: self.components], turn[:, ::-1][:, : self.components]

        axes = np.zeros(self.axes.shape)  # A few images have fewer axes than that.
        axes[:, : len(between)] = principal @ whitening @ turn / np.sqrt(max(between.sum(), _TINY))
        self.set_weights([mean, np.array(deviation), axes, np.ones(())])
