"""MultiMNIST: two overlapping digits of different classes, made on the fly."""

import numpy as np

from data import pixels
from data.errors import DataError
from data.fingerprints import digest
from data.split import DRAW_NOISE, Examples, Fit, Split, fit_parts

_MAX_SHIFT = 4
_STREAM = 5  # Keeps these draws apart from other uses of the seed.


class OverlaidDigits(Split):
    """Image i is digit i with a partner. Reads give fixed pairs, and training draws new ones."""

    def __init__(self, digits: Split, *, seed: int) -> None:
        if digits.labels is None or len(np.unique(digits.labels)) < 2:
            raise DataError("MultiMNIST needs digits of two classes or more. Check --data_dir.")
        self._digits = digits
        self._seed = seed
        self._classes = digits.labels
        self._by_class = np.argsort(self._classes, kind="stable")
        self._class_sizes = np.bincount(self._classes)
        # For each image: the partner, then the shifts of both digits.
        self._noise = np.random.default_rng([seed, _STREAM]).random((len(digits), DRAW_NOISE))
        height, width, channels = digits.image_shape
        super().__init__(
            len(digits),
            (height + 2 * _MAX_SHIFT, width + 2 * _MAX_SHIFT, channels),
            self._classes[self._pairs(np.arange(len(digits)), self._noise)],
        )

    def _read(self, indices: np.ndarray) -> np.ndarray:
        return _merge(self._read_parts(indices))

    def _read_parts(self, indices: np.ndarray) -> np.ndarray:
        noise = self._noise[indices]
        return self._place(self._pairs(indices, noise), noise)

    def _draw(self, indices: np.ndarray, noise: np.ndarray, fit: Fit) -> Examples:
        pairs = self._pairs(indices, noise)
        parts = self._place(pairs, noise)
        return Examples(fit(_merge(parts)), self._classes[pairs], fit_parts(parts, fit))

    def _pairs(self, indices: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """[n, 2]: each index, and a partner uniform over the digits of all other classes."""
        classes = self._classes[indices]
        size = self._class_sizes[classes]
        start = np.cumsum(self._class_sizes)[classes] - size
        rank = pixels.whole_numbers(noise[:, 0], 0, len(self._classes) - size - 1)
        partners = self._by_class[np.where(rank < start, rank, rank + size)]
        return np.stack([indices, partners], axis=1)

    def _place(self, pairs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """[n, 2, H, W, C]: each digit shifted within the frame."""
        digits = pixels.pad_to(self._digits.read(pairs.ravel()), self.image_shape[:2])
        offsets = pixels.whole_numbers(noise[:, 1:].reshape(-1, 2), -_MAX_SHIFT, _MAX_SHIFT)
        return pixels.shift(digits, offsets).reshape(-1, 2, *self.image_shape)

    def _identity(self) -> str:
        return digest("overlaid", self._digits.fingerprint, self._seed)


def _merge(parts: np.ndarray) -> np.ndarray:
    return np.minimum(parts.sum(axis=1), 1)
