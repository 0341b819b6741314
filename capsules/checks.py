"""Argument checks whose messages name the setting, the rule and the value."""

import math
import numbers
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

PADDINGS = ("valid", "same")
IMPLEMENTATIONS = ("auto", "plain", "tuned")
# Resampling overshoots a little. Anything more is another scale, which no decoder can draw.
PIXEL_RANGE = (-0.25, 1.25)
PIXEL_RULE = (
    "Give floats from 0 to 1, or whole numbers from 0 to 255: divide by 255, do not standardize, "
    "and clip any added noise."
)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """Returns the choice in lower case, since upstream writes its paddings in capitals."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
    return value.lower()


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def number(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    if not (isinstance(value, numbers.Real) and low <= float(value) <= high and value != math.inf):
        rule = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be a number {rule}; got {value!r}.")
    return float(value)


def pair(name: str, value: Any) -> tuple[int, int]:
    """Reads one size for both axes, or (rows, columns)."""
    values = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be one whole number or two; got {value!r}.")
    return count(name, values[0]), count(name, values[1])


def band(low: Any, high: Any) -> tuple[float, float]:
    """Checks the win frequencies that boosting aims to stay between."""
    low, high = number("target_min_freq", low, 0, 1), number("target_max_freq", high, 0, 1)
    if low > high:
        raise ValueError(f"target_min_freq ({low:g}) must not exceed target_max_freq ({high:g}).")
    return low, high


def not_a_stream(images: Any) -> Any:
    """NumPy would read an endless iterator for ever."""
    if isinstance(images, Iterator):
        raise ValueError(
            f"A {type(images).__name__} may never end. Give an array of the images instead."
        )
    return images


def not_binary(images: np.ndarray) -> np.ndarray:
    """Whole numbers are out of 255, so images of 0 and 1 would be all but black."""
    if images.dtype.kind in "ui" and images.size and images.max() == 1:
        raise ValueError("The images hold only the whole numbers 0 and 1. Cast them to float.")
    return images


def as_images(images: Any) -> np.ndarray:
    """Returns float32 [N, H, W, C] in [0, 1]. Whole numbers are read as 0 to 255."""
    array = np.asarray(images)
    if array.ndim not in (3, 4) or array.dtype.kind not in "buif":
        raise ValueError(
            "Images must be numbers shaped [N, height, width] or [N, height, width, channels]; "
            f"got {array.dtype} {array.shape}."
        )
    scale = 255 if array.dtype.kind in "ui" else 1
    array = array.astype(np.float32, copy=False)
    if scale != 1:
        array = array / scale
    if not np.isfinite(array).all():
        raise ValueError("The images hold NaN or infinity.")
    if array.size and (array.min() < PIXEL_RANGE[0] or array.max() > PIXEL_RANGE[1]):
        raise ValueError(
            f"The pixels run from {scale * array.min():g} to {scale * array.max():g}. {PIXEL_RULE}"
        )
    return array[..., None] if array.ndim == 3 else array
