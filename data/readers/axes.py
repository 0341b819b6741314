"""Tells what the axes of an array of images are, by its shape, its labels and its pixels."""

import math

import numpy as np

from data import limits
from data.errors import DataError
from data.source import Request

_MOST_COLOURS = 4
# Neighbours along an axis differ by this share of what strangers do: under the first figure
# within a picture, and over the second from one image to the next.
_SMOOTH, _ROUGH = 0.7, 0.8
_SAMPLED_VALUES = 1 << 15
_THUMBNAIL_SIDE = 16
_FLAT_COLOUR = ("NCP", "NPC")  # As CIFAR has its images, with three colours in each row.


def square_side(pixel_count: int) -> int | None:
    side = math.isqrt(max(pixel_count, 0))
    return side if side > 1 and side * side == pixel_count else None


def decide(array: np.ndarray, label_count: int | None, request: Request, where: str) -> str:
    """A letter for each axis, as --axes has them."""
    if array.dtype.kind not in "biuf":
        raise DataError(f"{where} holds {array.dtype}, not pixels. Save uint8 or floats.")
    if not array.size:
        raise DataError(f"{where} is empty: its shape is {array.shape}. Save at least one image.")
    if said := request.said.axes:
        return said
    like = request.like
    inherited = like.axes if like.axes and _rank(like.axes) == array.ndim else None
    if inherited and like.is_of(where):
        return inherited
    options = _by_shape(array.shape)
    if label_count is not None:
        options = [axes for axes in options if _count(array, axes) == label_count] or options
    if like.is_format_1:
        options = options[:1]
    if len(options) > 1 or options in (["HW"], ["HWC"], ["HWCN"]):
        options = _by_pixels(array, options)
    if len(options) == 1 and options[0]:
        return options[0]
    if inherited:
        return inherited
    known = [axes for axes in options if axes]
    examples = " or ".join(f"--axes={axes}" for axes in known) or "as in --axes=NHWC"
    raise DataError(
        f"{where} has shape {array.shape}, whose axes are ambiguous. Name them, {examples}: N for "
        "the images, H, W, C for the channels, and P for the pixels of a flattened square."
    )


def as_images(array: np.ndarray, axes: str, where: str) -> np.ndarray:
    """A view of the array as [N, H, W, C]."""
    if axes in _FLAT_COLOUR and array.ndim == 2 and array.shape[1] % 3 == 0:
        array = array.reshape(len(array), *((3, -1) if axes == "NCP" else (-1, 3)))
    side = square_side(array.shape[axes.index("P")]) if "P" in axes[: array.ndim] else None
    if len(axes) != array.ndim or ("P" in axes and not side):
        raise DataError(
            f"{where} has shape {array.shape}, which --axes={axes} does not fit. Give a letter for "
            "each axis, and P only to the pixels of a square."
        )
    if side:
        at = axes.index("P")
        array = array.reshape(*array.shape[:at], side, side, *array.shape[at + 1 :])
        axes = axes.replace("P", "HW")
    absent = "".join(letter for letter in "NC" if letter not in axes)
    array = array[(..., *[None] * len(absent))].transpose(
        [(axes + absent).index(a) for a in "NHWC"]
    )
    _, height, width, channels = array.shape
    if channels > limits.MAX_CHANNELS:
        raise DataError(
            f"{where} has {channels} channels, and the limit is {limits.MAX_CHANNELS}. "
            "If that axis is something else, give --axes."
        )
    if height * width > limits.MAX_IMAGE_PIXELS:
        raise DataError(
            f"{where} has images of {height}×{width} pixels, and the limit is "
            f"{limits.MAX_IMAGE_PIXELS:,} pixels. Save smaller ones."
        )
    return array


def _rank(axes: str) -> int:
    return len(axes) - (axes in _FLAT_COLOUR)


def _count(array: np.ndarray, axes: str) -> int:
    return array.shape[axes.index("N")] if "N" in axes else 1


def _by_shape(shape: tuple[int, ...]) -> list[str]:
    """The readings that a shape allows, the usual one first."""
    if len(shape) == 2:
        rows, columns = map(square_side, shape)
        flat = ["NP"] if columns else ["NCP", "NPC"] * bool(square_side(shape[1] // 3))
        return [*flat, "HW", *["PN"] * bool(rows and rows > _MOST_COLOURS)]
    if len(shape) == 3:
        if shape[2] <= _MOST_COLOURS:
            return ["HWC"]
        return ["NHW", "HWN"] if shape[0] > _MOST_COLOURS else ["NHW"]
    if len(shape) != 4:
        return []
    count, first, middle, last = shape
    if last == 1 or last <= _MOST_COLOURS < first:
        return ["NHWC"]
    if first == 1 or first <= _MOST_COLOURS < last:
        return ["NCHW"]
    if first == middle != last:  # Many channels, beside a square.
        return ["NHWC"]
    if first != middle == last:
        return ["NCHW"]
    return ["HWCN"] if middle <= _MOST_COLOURS < min(count, first) else []


def _by_pixels(array: np.ndarray, options: list[str]) -> list[str]:
    """The readings that the pixels leave. A lone one that they do not bear out is left in doubt."""
    is_smooth = [_roughness(array, axis) < _SMOOTH for axis in (0, 1)]
    rows, columns = array.shape[:2]
    if array.ndim == 2:
        if "NP" in options and _wraps(array, 1):
            return ["NP"]
        if "PN" in options and is_smooth[0] and _wraps(array, 0):
            return ["PN"]
        side = math.isqrt(columns)
        if "HW" in options and all(is_smooth) and side > 2:
            return ["HW"]
        has_picture_shape = columns / 2 <= rows <= 2 * columns and 4 < side <= _THUMBNAIL_SIDE
        is_doubtful = "HW" in options and (has_picture_shape or (rows == columns and side > 4))
        return ["NP"] if "NP" in options and not is_doubtful else [*options, ""]
    if options == ["NHW", "HWN"]:
        along_last = _roughness(array, 2)
        if all(is_smooth) and along_last > _ROUGH:
            return ["HWN"]
        if rows != columns or columns == array.shape[2]:
            return ["NHW"]
        return ["NHW"] if along_last < _SMOOTH and not is_smooth[0] else options
    return options if all(is_smooth) else [*options, ""]


def _wraps(array: np.ndarray, axis: int) -> bool:
    """Whether an axis is a flattened square, in which the pixel a side on is the one below."""
    side = math.isqrt(array.shape[axis])
    return side > 2 and _difference(array, axis, side) < 0.9 * _difference(
        array, axis, side // 2 + 1
    )


def _difference(array: np.ndarray, axis: int, lag: int) -> float:
    """The mean difference between slices that are `lag` apart, in a sample of the array."""
    count = round(_SAMPLED_VALUES ** (1 / array.ndim))
    picks = [np.unique(np.linspace(0, size - 1, count).astype(int)) for size in array.shape]
    onward = list(picks)
    onward[axis] = (picks[axis] + lag) % array.shape[axis]
    ours, theirs = (array[np.ix_(*each)].astype(np.float64) for each in (picks, onward))
    return float(np.abs(ours - theirs).mean())


def _roughness(array: np.ndarray, axis: int) -> float:
    size = array.shape[axis]
    far = np.mean([_difference(array, axis, max(1, size // part)) for part in (2, 3, 5)])
    return _difference(array, axis, 1) / far if far > 0 else 1.0
