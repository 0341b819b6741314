"""What every scikit-learn transformer of images does with its input."""

import contextlib
import math
import random
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from capsules import checks

_DIMMEST_WHITE = 64  # Fractions that stay below this are on neither scale.


def _range_message(X: np.ndarray) -> str:
    return f"The pixels run from {X.min():g} to {X.max():g}. {checks.PIXEL_RULE}"


@contextlib.contextmanager
def seeded_initializers(seed: int) -> Iterator[None]:
    """Keras seeds its initializers from Python's generator, which is then put back."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


class ImageTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Takes [N, H, W, C], [N, H, W] or flat rows, with pixels from 0 to 1 or from 0 to 255."""

    image_shape: tuple[int, ...] | None

    def _images_to_fit(self, X: Any) -> np.ndarray:
        """Floats [N, H, W, C]. It notes their layout and scale, which later images must have."""
        checks.not_a_stream(X)
        X = validate_data(self, X, allow_nd=True, dtype=np.float32, ensure_min_samples=2)
        self.sample_shape_ = X.shape[1:]
        self.image_shape_ = self._find_image_shape(X)
        self.scale_ = 255.0 if X.max() > 2 else 1.0
        if self.scale_ == 255 and X.max() < _DIMMEST_WHITE and (X % 1).any():
            raise ValueError(_range_message(X))
        return self._as_images(X)

    def _images_to_transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        if hasattr(checks.not_a_stream(X), "columns"):  # They must be fit's, in fit's order.
            validate_data(self, X, reset=False, skip_check_array=True)
        return self._as_images(check_array(X, allow_nd=True, dtype=np.float32))

    def _find_image_shape(self, X: np.ndarray) -> tuple[int, ...]:
        if self.image_shape is not None:
            return tuple(self.image_shape)
        if X.ndim > 2:
            return X.shape[1:]
        side = math.isqrt(X.shape[1])
        if side * side != X.shape[1]:
            raise ValueError(f"Rows of {X.shape[1]} values are no square. Pass image_shape.")
        return side, side

    def _as_images(self, X: np.ndarray) -> np.ndarray:
        shape = self.image_shape_
        if X.shape[1:] != (math.prod(shape),) and (*X.shape[1:], 1)[:3] != (*shape, 1)[:3]:
            raise ValueError(f"Expected images of shape {shape}, or flat rows; got {X.shape[1:]}.")
        # Before the division, which would bring standardized values within the range.
        if X.min() < checks.PIXEL_RANGE[0]:
            raise ValueError(_range_message(X))
        if self.scale_ == 255 and 0 < X.max() <= 1:
            raise ValueError("These pixels are out of 1, and fit's were out of 255. Scale alike.")
        return checks.as_images(X.reshape(-1, *self.image_shape_) / self.scale_)


class Shuffled(keras.utils.PyDataset):
    """Batches in a new order each epoch, drawn from the transformer's own generator."""

    def __init__(self, images: np.ndarray, batch_size: int, rng: np.random.RandomState) -> None:
        super().__init__()
        self.images, self.batch_size, self.rng = images, batch_size, rng
        self.on_epoch_end()

    def on_epoch_end(self) -> None:
        self.order = self.rng.permutation(len(self.images))

    def __len__(self) -> int:
        return math.ceil(len(self.images) / self.batch_size)

    def __getitem__(self, index: int) -> tuple[np.ndarray]:
        return (self.images[self.order[index * self.batch_size :][: self.batch_size]],)
