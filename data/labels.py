"""Turns labels as users write them into class indices from 0."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from data.errors import DataError

_FEWEST_IDENTIFIERS = 20


def class_name(value: object) -> str:
    """One spelling for each label, so that 3, 3.0 and " 3" are the same class."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # macOS stores accents apart from their letters, and other systems do not.
    return unicodedata.normalize("NFC", str(value).strip())


def names_in_array(labels: np.ndarray, count: int, where: str) -> np.ndarray:
    """The class name of each of `count` images, from numbers, text or one-hot rows."""
    if labels.dtype.kind not in "biufSU":
        raise DataError(f"{where} holds {labels.dtype} labels. Save whole numbers or text.")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise DataError(f"{where} holds NaN or infinity. Label every image, or none.")
    if labels.shape in ((count, 1), (1, count)):
        labels = labels.ravel()
    if labels.ndim not in (1, 2) or len(labels) != count:
        raise DataError(
            f"{where} has shape {labels.shape}, but there are {count:,} images. "
            "Give one label for each image."
        )
    if labels.ndim == 2:
        one_hot = labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all()
        if not one_hot or (labels.sum(axis=1) != 1).any():
            raise DataError(
                f"{where} has shape {labels.shape} but is not one-hot. "
                "Give one label for each image."
            )
        labels = labels.argmax(axis=1)
    if labels.dtype.kind == "f" and (fractions := labels[labels % 1 != 0]).size:
        raise DataError(
            f"{where} holds {fractions[0]:g}, which is not a class. Save whole numbers or text."
        )
    values, positions = np.unique(labels, return_inverse=True)
    names = [class_name(value) for value in values.tolist()]
    if "" in names:
        raise DataError(f"{where} holds an empty label. Label every image, or none.")
    return np.array(names)[positions]


def index_classes(
    names: Mapping[str, Sequence[str] | np.ndarray | None],
) -> tuple[dict[str, np.ndarray | None], tuple[str, ...] | None]:
    """Numbers the classes of all splits together. Returns the indices, and the class names."""
    classes = _ordered({str(name) for part in names.values() if part is not None for name in part})
    index = {name: position for position, name in enumerate(classes)}
    indices = {
        role: None if part is None else np.array([index[name] for name in part], np.int64)
        for role, part in names.items()
    }
    return indices, classes or None


def are_identifiers(labels: Iterable[np.ndarray | None]) -> bool:
    """Whether most images, over all the splits, have a label that no other image has."""
    indices = np.concatenate([[], *(part.ravel() for part in labels if part is not None)])
    alone = np.count_nonzero(np.bincount(indices.astype(np.int64)) == 1)
    return bool(alone >= _FEWEST_IDENTIFIERS and alone > len(indices) / 2)


def _ordered(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers first and by value, so that "10" follows "9"."""

    def key(name: str) -> tuple[float, str]:
        return (int(name) if name.removeprefix("-").isdecimal() else math.inf, name)

    return tuple(sorted(names, key=key))
