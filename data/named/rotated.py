"""Rotated MNIST: digits turned about their middle, made on the fly."""

from collections.abc import Sequence

import numpy as np
import scipy

from data.errors import DataError, check_seed
from data.fingerprints import digest
from data.split import Examples, Fit, Split

_STREAM = 7  # Keeps these draws apart from other uses of the seed.


def rotate(images: np.ndarray, degrees: float | np.ndarray) -> np.ndarray:
    """Turns [N, H, W, C] anticlockwise within the frame, sampling bilinearly, with black outside.

    Right angles move the pixels of a square image without changing them.

    Args:
        images: Floats in [0, 1].
        degrees: One angle for all, or one for each image.
    """
    degrees = np.asarray(degrees, np.float64)
    if degrees.shape not in ((), (len(images),)) or not np.isfinite(degrees).all():
        raise DataError(f"Give one finite angle, or one for each of the {len(images)} images.")
    images = images.astype(np.result_type(images, np.float32), copy=False)
    turned = np.empty_like(images)
    for image, angle, output in zip(images, np.resize(degrees, len(images)), turned, strict=True):
        scipy.ndimage.rotate(image, angle, (1, 0), False, output, order=1, mode="grid-constant")
    return np.clip(turned, 0, 1)


def rotated_digits(
    split: Split, *, seed: int = 0, degrees: Sequence[float] | None = None
) -> "RotatedDigits":
    """Turns each image by an angle of its own, uniform over the whole circle.

    With `degrees`, it turns all the images by the first angle, then all by the second, and so on.
    """
    check_seed(seed)
    if degrees is not None and not len(degrees):
        raise DataError("degrees is empty. Give one angle or more, or leave it out.")
    return RotatedDigits(split, seed, degrees)


class RotatedDigits(Split):
    """Reads give the fixed angles `degrees` [N]. Where those are random, training draws anew."""

    def __init__(self, digits: Split, seed: int, degrees: Sequence[float] | None) -> None:
        passes = 1 if degrees is None else len(degrees)
        super().__init__(
            passes * len(digits),
            digits.image_shape,
            None if digits.labels is None else np.concatenate([digits.labels] * passes),
            None if digits.names is None else digits.names * passes,
        )
        self._digits = digits
        self._is_random = degrees is None
        self.degrees = (
            np.random.default_rng([seed, _STREAM]).uniform(0, 360, len(digits))
            if degrees is None
            else np.repeat(np.asarray(degrees, np.float64), len(digits))
        )

    def _turned(self, indices: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        return rotate(self._digits.read(indices % len(self._digits)), degrees)

    def _read(self, indices: np.ndarray) -> np.ndarray:
        return self._turned(indices, self.degrees[indices])

    def _draw(self, indices: np.ndarray, noise: np.ndarray, fit: Fit) -> Examples:
        degrees = 360 * noise[:, 0] if self._is_random else self.degrees[indices]
        labels = None if self.labels is None else self.labels[indices]
        return Examples(fit(self._turned(indices, degrees)), labels, None)

    def _identity(self) -> str:
        return digest("rotated", self._digits.fingerprint, self.degrees)
