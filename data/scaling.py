"""Which stored values stand for black and for white, decided once for a whole set."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from data.errors import DataError
from data.reading import Range, Reading
from data.source import Request

# The depths of pixel. A set has one range for each that it holds.
BYTES, SHORTS, INTEGERS, FLOATS = "8-bit", "16-bit", "other whole numbers", "floats"

_WHITES = (255, 1023, 4095, 16383, 65535)  # Cameras fill 8, 10, 12, 14 or 16 bits.
_OVERSHOOT = 0.1  # How far resampling may push floats out of their range, as a share of it.
_DIMMEST = 32  # Of 255. Values that stay under this more likely have a range of their own.
_DIM_SHARE = 0.25
_MOST = 0.8
_FAR = 16  # So many times brighter is another scale.


class Extent(NamedTuple):
    """The lowest and the highest value of some images, and the highest that most of them reach."""

    low: float
    high: float
    typical: float

    @classmethod
    def of(cls, lows: ArrayLike, highs: ArrayLike, peaks: ArrayLike) -> "Extent":
        """From the lowest and the highest value and the `peaks` of each image."""
        lows, highs, peaks = (np.asarray(each, np.float64) for each in (lows, highs, peaks))
        lit = peaks[peaks > 0] if (peaks > 0).any() else highs
        typical = np.quantile(lit, _MOST, method="lower")
        return cls(float(lows.min()), float(highs.max()), float(typical))

    def joined(self, other: "Extent") -> "Extent":
        highest = (max(pair) for pair in zip(self[1:], other[1:], strict=True))
        return Extent(min(self.low, other.low), *highest)

    def lies_in(self, ends: Range, depth: str) -> bool:
        black, white = ends
        if depth != FLOATS:  # Some programs count to 4,096.
            return black <= self.low and self.high <= white + (white > 1)
        slack = _OVERSHOOT * (white - black)
        highest = self.typical if self.high <= 2 * white else self.high
        return black - slack <= self.low and highest <= white + slack


class Scale(NamedTuple):
    ends: Range
    is_said: bool = False
    notes: tuple[str, ...] = ()


def depth_of(dtype: np.dtype) -> str:
    return FLOATS if dtype.kind == "f" else {1: BYTES, 2: SHORTS}.get(dtype.itemsize, INTEGERS)


def peaks(images: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The `highs` [N] of some images, less any pixels that are stuck at the top of 16 bits."""
    if highs.max() != _WHITES[-1]:
        return highs
    return np.where(images == _WHITES[-1], 0, images).reshape(len(images), -1).max(axis=1)


def decide(depth: str, extent: Extent, request: Request, where: object, in_files: bool) -> Scale:
    """The range that the user gave, or else the run's, or else the one that the values show."""
    like, values = request.like, f"{where} has values from {extent.low:g} to {extent.high:g}"
    if said := request.said.pixel_range:
        return Scale(said, True, _clipping(extent, said, values))
    if like.is_format_1 and (earlier := _range_of_format_1(depth, extent, in_files)):
        return Scale(earlier)
    usual = _usual_range(depth, extent)
    if inherited := _inherited(depth, extent, usual, like):
        # A range that the user gave may be a window, beyond which values are meant to be clipped.
        is_window = like.pixel_range is not None and (
            like.is_of(where)
            or extent.typical - inherited[0] < _FAR * (inherited[1] - inherited[0])
        )
        if not (is_window or extent.lies_in(inherited, depth)):
            raise DataError(
                f"{values}, and the run's images were read as {span(inherited)}. Say which values "
                f"are black and white, as in --pixel_range={_suggestion(extent, usual)}."
            )
        return Scale(inherited, is_window, _remarks(extent, inherited, values))
    if usual is None:
        raise DataError(
            f"{values}, which fits no usual range. Say which values are black and white, "
            f"as in --pixel_range={_suggestion(extent, None)}."
        )
    common = _usual_range(depth, extent._replace(high=extent.typical))
    if depth != BYTES and common and (common[1] <= 255 < usual[1] or _FAR * common[1] <= usual[1]):
        raise DataError(
            f"{values}, but nearly all of them stay within {span(common)}. Give "
            f"--pixel_range=0,{common[1]} to clip the others, or --pixel_range=0,{usual[1]}."
        )
    return Scale(usual, False, _remarks(extent, usual, values))


def _inherited(depth: str, extent: Extent, usual: Range | None, like: Reading) -> Range | None:
    """The run's range, if these pixels are of the same kind."""
    ends = like.ranges.get(depth)
    if ends is None and depth in (SHORTS, INTEGERS) and extent.high > 255:
        ends = like.ranges.get(SHORTS) or like.ranges.get(INTEGERS)
        return ends if ends and extent.lies_in(ends, depth) else None
    # 0–1 and 0–255 are both so common, and so far apart, that a later set may have the other.
    is_unit = usual == (0, 1) and extent.high > 0 and depth != SHORTS
    if ends and ((is_unit and ends[1] > _DIMMEST) or (ends, like.pixel_range) == ((0, 1), None)):
        return None
    return ends


def _remarks(extent: Extent, ends: Range, values: str) -> tuple[str, ...]:
    if 0 < extent.high - ends[0] < _DIM_SHARE * (ends[1] - ends[0]):
        return (f"{values}, read as {span(ends)}. If that is too dark, give --pixel_range.",)
    return _clipping(extent, ends, values)


def span(ends: Range) -> str:
    return f"{ends[0]:g} to {ends[1]:g}"


def _usual_range(depth: str, extent: Extent) -> Range | None:
    if extent.lies_in((0, 1), depth):
        return (0, 1)
    if depth != BYTES and extent.high <= _DIMMEST:
        return None
    whites = _WHITES if depth in (SHORTS, INTEGERS) else _WHITES[:1]
    return next(((0, white) for white in whites if extent.lies_in((0, white), depth)), None)


def _range_of_format_1(depth: str, extent: Extent, in_files: bool) -> Range | None:
    """Runs of that format took the range of whole numbers in a file from its type alone."""
    if in_files and depth != FLOATS:
        return (0, 255 if depth == BYTES else 65535)
    fitting = (white for white in (1, 255, 65535) if extent.high <= white * 1.001)
    return next(((0, white) for white in fitting), None)


def _clipping(extent: Extent, ends: Range, values: str) -> tuple[str, ...]:
    if extent.high <= ends[0] < 0 or extent.low >= ends[1] > 1 or extent.high < ends[0]:
        raise DataError(f"{values}, all outside {span(ends)}. Give another --pixel_range.")
    is_inside = ends[0] <= extent.low and extent.high <= ends[1]
    return () if is_inside else (f"{values}. Those outside {span(ends)} are clipped.",)


def _suggestion(extent: Extent, usual: Range | None) -> str:
    low, high = usual or (min(extent.low, 0), extent.high)
    return f"{low:.6g},{high:.6g}"
