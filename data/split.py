"""`Split`, the ordered, lazy set of images that every reader returns, and its basic kinds."""

import collections
import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from data import limits, pixels
from data.errors import DataError
from data.fingerprints import Stored, digest, digest_files
from data.reading import Range

Shape = tuple[int, int, int]  # (H, W, C)
Indices = Sequence[int] | np.ndarray | slice
# Brings float32 images [n, h, w, c] of any one size to a fixed shape.
Fit = Callable[[np.ndarray], np.ndarray]

# How many uniform numbers a split is given to make each training example.
DRAW_NOISE = 5
NO_LABEL = -1


class Examples(NamedTuple):
    images: np.ndarray  # [n, H, W, C]
    labels: np.ndarray | None  # [n] or [n, 2]
    parts: np.ndarray | None  # [n, 2, H, W, C]: each digit of a two-digit image alone


class Split(ABC):
    """An ordered set of images, read on demand and in any order.

    Attributes:
        image_shape: (H, W, C) of the images that `read` returns.
        labels: Class indices from 0, as [N], or [N, 2] for two-digit data, or None. In a set
            that is partly labelled, an image with no label has −1.
        names: Each image's file name, relative to the data set's folder, or None.

    The underscored members are for the rest of this package, not for its users.
    """

    # Whether a read costs enough that training should remember its result.
    _slow = False
    # Whether the stored images differ in size, `image_shape` being the commonest.
    _mixed_sizes = False

    def __init__(
        self,
        length: int,
        image_shape: Sequence[int],
        labels: np.ndarray | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        height, width, channels = map(int, image_shape)
        self._length = length
        self.image_shape: Shape = (height, width, channels)
        self.labels = None if labels is None else np.asarray(labels, np.int64)
        self.names = None if names is None else tuple(names)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<Split of {len(self)} images {self.image_shape}>"

    @property
    def stored_size(self) -> tuple[int, int] | None:
        """(H, W) of the images as stored, or None if it varies."""
        return None if self._mixed_sizes else self.image_shape[:2]

    def read(self, indices: Indices) -> np.ndarray:
        """Returns the chosen images as a new float32 array [n, H, W, C], in [0, 1]."""
        positions = self._positions(indices)
        if not len(positions):
            return np.zeros((0, *self.image_shape), np.float32)
        return self._read(positions)

    def take(self, indices: Indices) -> "Split":
        """Returns the chosen images, in the order given, without reading them."""
        return _Subset(self, self._positions(indices))

    def without_labels(self) -> "Split":
        bare = copy.copy(self)
        bare.labels = None
        vars(bare).pop("fingerprint", None)
        return bare

    def previewed(self, side: int) -> "Split":
        """For a look at the images at no more than `side` pixels, which may be far quicker."""
        return self

    def batches(self, batch_size: int) -> Iterator[np.ndarray]:
        """Yields every image once, in order. The last batch may be short."""
        if batch_size < 1:
            raise DataError(f"The batch size is {batch_size}. Use 1 or more.")
        for start in range(0, len(self), batch_size):
            yield self.read(slice(start, start + batch_size))

    def mapped(self, fit: Fit, identity: object) -> "Split":
        """The images as `fit` makes them from the stored ones. `identity` says how it does."""
        return _Mapped(self, fit, identity)

    def by_size(self, indices: Indices) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields (positions, images) for each size, where `read` would resize all to one."""
        positions = self._positions(indices)
        yield positions, self.read(positions)

    @cached_property
    def fingerprint(self) -> str:
        """A short digest that changes with the images, their labels or their order."""
        return digest(self._identity(), len(self), self.image_shape, self.labels)

    @abstractmethod
    def _read(self, indices: np.ndarray) -> np.ndarray:
        """`read`, for one or more valid indices."""

    @abstractmethod
    def _identity(self) -> str:
        """A digest of whatever decides the pixels."""

    def _read_fitted(self, indices: np.ndarray, fit: Fit) -> np.ndarray:
        """Applies `fit` to the images as stored, so that none is resized twice."""
        return fit(self._read(indices))

    def _read_parts(self, indices: np.ndarray) -> np.ndarray | None:
        """The two digits of each image apart, [n, 2, H, W, C], where there are two."""
        return None

    def _draw(self, indices: np.ndarray, noise: np.ndarray, fit: Fit) -> Examples:
        """Training examples. Sets made on the fly vary them by `noise`, [n, DRAW_NOISE]."""
        labels = None if self.labels is None else self.labels[indices]
        parts = self._read_parts(indices)
        return Examples(
            self._read_fitted(indices, fit),
            labels,
            None if parts is None else fit_parts(parts, fit),
        )

    def _positions(self, indices: Indices) -> np.ndarray:
        if isinstance(indices, slice):
            return np.arange(*indices.indices(len(self)))
        positions = np.asarray(indices)
        if not positions.size:
            return np.zeros(0, np.int64)
        if positions.ndim != 1 or positions.dtype.kind not in "iu":
            raise TypeError("indices must be a slice or a flat sequence of integers")
        if positions.min() < -len(self) or positions.max() >= len(self):
            raise IndexError(f"index out of range for a split of {len(self)} images")
        return positions.astype(np.int64) % len(self)


def fit_parts(parts: np.ndarray, fit: Fit) -> np.ndarray:
    """Applies `fit` to both digits of [n, 2, H, W, C]."""
    return np.stack([fit(parts[:, 0]), fit(parts[:, 1])], axis=1)


class ArraySplit(Split):
    """Images in an array [N, H, W, C], which may be memory-mapped.

    Args:
        ends: The stored values that stand for black and for white.
        origin: The file behind the array. It stands in for pixels too many to hash.
        hashed_as: The type that the fingerprint sees, where the array is stored more tightly.
    """

    def __init__(
        self,
        array: np.ndarray,
        labels: np.ndarray | None = None,
        *,
        ends: Range = (0, 255),
        origin: Stored | None = None,
        hashed_as: np.dtype | None = None,
    ) -> None:
        super().__init__(len(array), array.shape[1:], labels)
        self._pixels, self._ends, self._origin = array, ends, origin
        self._dtype = hashed_as or array.dtype

    def _read(self, indices: np.ndarray) -> np.ndarray:
        return pixels.scaled(np.asarray(self._pixels[indices]), self._ends)

    def _identity(self) -> str:
        ends = self._ends if self._ends[0] else self._ends[1]
        size = self._pixels.size * self._dtype.itemsize
        if self._origin is not None and size > limits.HASHED_BYTES:
            # The first image tells apart two arrays of one archive.
            return digest(digest_files([self._origin]), self._pixels[:1], ends, dtype=self._dtype)
        return digest(self._pixels, ends, dtype=self._dtype)


class _Subset(Split):
    def __init__(self, whole: Split, indices: np.ndarray) -> None:
        super().__init__(
            len(indices),
            whole.image_shape,
            None if whole.labels is None else whole.labels[indices],
            None if whole.names is None else [whole.names[index] for index in indices],
        )
        self._whole = whole
        self._indices = indices
        self._slow = whole._slow
        self._mixed_sizes = whole._mixed_sizes

    def previewed(self, side: int) -> Split:
        return _Subset(self._whole.previewed(side), self._indices)

    def _read(self, indices: np.ndarray) -> np.ndarray:
        return self._whole._read(self._indices[indices])

    def _read_fitted(self, indices: np.ndarray, fit: Fit) -> np.ndarray:
        return self._whole._read_fitted(self._indices[indices], fit)

    def _read_parts(self, indices: np.ndarray) -> np.ndarray | None:
        return self._whole._read_parts(self._indices[indices])

    def _draw(self, indices: np.ndarray, noise: np.ndarray, fit: Fit) -> Examples:
        return self._whole._draw(self._indices[indices], noise, fit)

    def _identity(self) -> str:
        return digest(self._whole.fingerprint, self._indices)


class _Mapped(Split):
    def __init__(self, stored: Split, fit: Fit, identity: object) -> None:
        shape = fit(np.zeros((1, *stored.image_shape), np.float32)).shape[1:]
        super().__init__(len(stored), shape, stored.labels, stored.names)
        self._stored, self._fit, self._how = stored, fit, identity
        self._slow = stored._slow

    def by_size(self, indices: Indices) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if not self._stored._mixed_sizes:
            yield from super().by_size(indices)
            return
        groups: dict[tuple, dict[int, np.ndarray]] = collections.defaultdict(dict)
        for position in self._positions(indices):
            (image,) = self._stored._read_fitted(np.array([position]), self._fit)
            groups[image.shape][position] = image
        for group in groups.values():
            yield np.array(list(group)), np.stack(list(group.values()))

    def _fit_to_shape(self, images: np.ndarray) -> np.ndarray:
        return pixels.resize(self._fit(images), self.image_shape[:2])

    def _read(self, indices: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self._stored._read_fitted(indices, self._fit_to_shape))

    def _read_parts(self, indices: np.ndarray) -> np.ndarray | None:
        parts = self._stored._read_parts(indices)
        return None if parts is None else fit_parts(parts, self._fit_to_shape)

    def _identity(self) -> str:
        return digest(self._stored.fingerprint, self._how)


class Joined(Split):
    """Several splits one after another, without their labels."""

    def __init__(self, parts: Sequence[Split]) -> None:
        names = [name for part in parts for name in part.names or ()]
        length = sum(map(len, parts))
        super().__init__(
            length, parts[0].image_shape, None, names if len(names) == length else None
        )
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        self._slow = any(part._slow for part in parts)
        self._mixed_sizes = any(
            part._mixed_sizes or part.image_shape != self.image_shape for part in parts
        )

    def previewed(self, side: int) -> Split:
        return Joined([part.previewed(side) for part in self._parts])

    def _read(self, indices: np.ndarray) -> np.ndarray:
        size = self.image_shape[:2]
        return self._read_fitted(indices, lambda images: pixels.resize(images, size))

    def _read_fitted(self, indices: np.ndarray, fit: Fit) -> np.ndarray:
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        pieces = [
            self._parts[owner]._read_fitted(indices[owners == owner] - self._starts[owner], fit)
            for owner in np.unique(owners)
        ]
        return np.concatenate(pieces)[np.argsort(np.argsort(owners, kind="stable"))]

    def _identity(self) -> str:
        return digest(*(part.fingerprint for part in self._parts))
