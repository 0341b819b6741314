"""What the array formats share: finding the layout and the range of the pixels."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data import labels, limits
from data.errors import DataError
from data.fingerprints import chunks
from data.source import Contents
from data.split import ArraySplit, Split

# How far rounding or resampling may have pushed a value out of range, as a share of the range.
_TOLERANCE = 1e-3
# Data brighter than 1 but no brighter than this fits neither 0–1 nor 0–255.
_AMBIGUOUS_WHITE = 2
_DIM_WHITE = 64


class Arrays(NamedTuple):
    """One split as it is stored, with the words that messages use for its two arrays."""

    images: np.ndarray
    labels: np.ndarray | None
    file: Path
    images_name: str
    labels_name: str


def to_contents(parts: Mapping[str, Arrays], notes: tuple[str, ...] = ()) -> Contents:
    """Checks the arrays of each split, and gives all splits one range and one set of classes."""
    images = {role: _channels_last(part.images, part.images_name) for role, part in parts.items()}
    if len({array.shape[1:] for array in images.values()}) > 1:
        shapes = " and ".join(
            f"{parts[role].images_name} has images {images[role].shape[1:]}" for role in parts
        )
        raise DataError(f"{shapes}. Save both at one size.")
    brightest = {role: _brightest(images[role], part.images_name) for role, part in parts.items()}
    whites = {role: _white(images[role], brightest[role], parts[role]) for role in parts}
    if len(set(whites.values())) > 1:
        notes += (
            "The splits differ in range: "
            + " and ".join(f"{role} was read as 0–{white}" for role, white in whites.items())
            + ".",
        )
    for role, part in parts.items():
        if 1 + _TOLERANCE < brightest[role] < whites[role] * _DIM_WHITE / 255:
            notes += (
                f"The brightest pixel of {part.images_name} is {brightest[role]:g}, read as out "
                f"of {whites[role]}. If it should be white, rescale the data to 0–1.",
            )
    indices, class_names = labels.index_classes(
        {
            role: None
            if part.labels is None
            else labels.names_in_array(part.labels, len(images[role]), part.labels_name)
            for role, part in parts.items()
        }
    )
    splits: dict[str, Split] = {
        role: ArraySplit(images[role], indices[role], white=whites[role], origin=part.file)
        for role, part in parts.items()
    }
    return Contents(splits, class_names, notes=notes)


def square_side(pixel_count: int) -> int | None:
    side = math.isqrt(max(pixel_count, 0))
    return side if side > 1 and side * side == pixel_count else None


def _channels_last(array: np.ndarray, where: str) -> np.ndarray:
    """A view of the array as [N, H, W, C]."""
    if array.dtype.kind not in "biuf":
        raise DataError(f"{where} holds {array.dtype}, not pixels. Save uint8 or floats.")
    if not array.size:
        raise DataError(f"{where} is empty: its shape is {array.shape}. Save at least one image.")
    cure = "Save it as [images, height, width, channels]."
    if array.ndim == 2 and (side := square_side(array.shape[1])):
        array = array.reshape(-1, side, side, 1)
    elif array.ndim == 3 and array.shape[2] > 4:
        array = array[..., None]
    elif array.ndim == 4 and (axis := _channel_axis(*array.shape[1:])):
        array = np.moveaxis(array, axis, 3)
    else:
        raise DataError(f"{where} has shape {array.shape}, whose axes are ambiguous. {cure}")
    _, height, width, channels = array.shape
    if channels > limits.MAX_CHANNELS:
        raise DataError(
            f"{where} has {channels} channels, and the limit is {limits.MAX_CHANNELS}. {cure}"
        )
    if height * width > limits.MAX_IMAGE_PIXELS:
        raise DataError(
            f"{where} has images of {height}×{width} pixels, and the limit is "
            f"{limits.MAX_IMAGE_PIXELS:,} pixels. Save smaller ones."
        )
    return array


def _channel_axis(first: int, middle: int, last: int) -> int | None:
    """Which end of an image's three axes holds the channels, if that can be told."""
    if last == 1 or last <= 4 < first:
        return 3
    if first == 1 or first <= 4 < last:
        return 1
    if first == middle != last:  # Many channels, beside a square.
        return 3
    if first != middle == last:
        return 1
    return None


def _brightest(images: np.ndarray, where: str) -> float:
    """The largest value, after refusing NaN and negative ones."""
    brightest, darkest, start = 0.0, 0.0, 0
    for chunk in chunks(images):
        low, high = float(chunk.min()), float(chunk.max())
        if not math.isfinite(low + high):
            index = start + np.isfinite(chunk).all(axis=(1, 2, 3)).argmin()
            raise DataError(
                f"{where} holds NaN or infinity, first in image {index} (counted from 0). "
                "Replace those values or drop the image."
            )
        brightest, darkest, start = max(brightest, high), min(darkest, low), start + len(chunk)
        if images.dtype == np.uint8 and brightest >= _DIM_WHITE:
            break  # Nothing further on can change the reading.
    if darkest < -_TOLERANCE * brightest:
        raise DataError(
            f"{where} has values from {darkest:g} to {brightest:g}, and pixels cannot be "
            "negative. Rescale them to 0–1 or 0–255."
        )
    return brightest


def _white(images: np.ndarray, brightest: float, part: Arrays) -> int:
    """The stored value that stands for white."""
    whole = images.dtype.kind != "f"
    if brightest <= 1 + _TOLERANCE:
        return 1
    if brightest <= 255 * (1 + _TOLERANCE) and (whole or brightest > _AMBIGUOUS_WHITE):
        return 255
    if images.dtype.kind == "u" and images.dtype.itemsize == 2:
        return 65535
    raise DataError(
        f"{part.images_name} has values up to {brightest:g}, which fits neither 0–1 nor 0–255. "
        "Rescale them to one of those ranges."
    )
