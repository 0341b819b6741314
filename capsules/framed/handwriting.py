"""From a photograph of one handwritten character to white ink on black, as MNIST has it.

The paper is estimated by a morphological closing, which wipes out strokes and, unlike a blur,
keeps the edge of a shadow. The picture is divided by it. This is done twice: on the whole picture
to find the character, and on a close-up to draw it.
"""

import itertools
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

SHAPE = (28, 28, 1)

_LARGEST_SIDE = 768
_BOX = 20  # MNIST's digits fill so many pixels.
_SEARCH_SIDE = 192
_LIGHT_SIDE = 32
_WINDOWS = (3, 5, 9, 17, 33)
_CLOSE_UP = 60  # The character's longer side, in the close-up.
_FAINTEST = 0.07  # Ink takes at least this share of the paper's light.
_NOISE_FACTOR = 4
_ONE_SIDED = 0.05
_THINNEST = 0.11  # A stroke is widened to this share of the character's size.
_DARKEST_PAPER = 0.1
_SHEET_FILLS = 0.86  # Of the rectangle around it. A 0 or an 8 fills about π/4.
_TOUCHING = np.ones((3, 3))

Box = tuple[float, float, float, float]  # left, top, right, bottom


class _Ink(NamedTuple):
    amount: np.ndarray  # [H, W], which is about 1 on a stroke.
    is_character: np.ndarray  # [H, W]


def cleaned(image: np.ndarray) -> np.ndarray:
    """Floats [H, W, C] in [0, 1] → [28, 28, 1], which is all 0 if there is no ink."""
    blank = np.zeros(SHAPE, np.float32)
    if min(image.shape[:2]) < _WINDOWS[1]:
        return blank
    image = _evenly_lit(_without_desk(_shrunk(_opaque(image), _LARGEST_SIDE)))
    whole = _shrunk(image, _SEARCH_SIDE)
    whole = ndimage.gaussian_filter(whole, (0.6, 0.6, 0)) if max(whole.shape) > 64 else whole
    is_light_on_dark, window = _kind_of_strokes(whole.mean(axis=2))
    if is_light_on_dark:
        image, whole = 1 - image, 1 - whole
    if (found := _character(whole, window, _FAINTEST / 3)) is None:  # Shrinking pales a fine line.
        return blank

    scale = image.shape[0] / whole.shape[0]
    left, top, right, bottom = (scale * edge for edge in _box_of(found.is_character))
    size = max(right - left, bottom - top)
    height, width = image.shape[:2]
    box = np.clip(
        [left - size / 3, top - size / 3, right + size / 3, bottom + size / 3],
        0,
        [width, height, width, height],
    )
    close_up = _resized(image, _CLOSE_UP / size, tuple(box))
    window = int(np.clip(window * scale * _CLOSE_UP / size, _CLOSE_UP / 5, _CLOSE_UP))
    ink = _character(close_up, window, _FAINTEST)
    if ink is None or _is_an_edge(close_up.mean(axis=2), window, ink.is_character):
        return blank
    return _as_in_mnist(ink)


def _opaque(image: np.ndarray) -> np.ndarray:
    """Lays a transparent picture on black if its ink is light, and else on white."""
    if image.shape[2] not in (2, 4):
        return image
    colour, alpha = image[..., :-1], image[..., -1:]
    return colour * alpha + (1 - alpha) * ((colour * alpha).mean() <= 0.5 * alpha.mean())


def _resized(image: np.ndarray, scale: float, box: Box | None = None) -> np.ndarray:
    left, top, right, bottom = box or (0, 0, image.shape[1], image.shape[0])
    size = max(1, round(scale * (right - left))), max(1, round(scale * (bottom - top)))
    planes = (Image.fromarray(np.float32(plane)) for plane in np.moveaxis(image, 2, 0))
    return np.dstack(
        [np.asarray(each.resize(size, Image.Resampling.BILINEAR, box)) for each in planes]
    )


def _shrunk(image: np.ndarray, side: int) -> np.ndarray:
    longer = max(image.shape[:2])
    return _resized(image, side / longer) if longer > side else image


def _without_desk(image: np.ndarray) -> np.ndarray:
    """Cuts out a whole sheet that lies on something darker, which would pass for a white 0."""
    grey = _shrunk(image, _SEARCH_SIDE).mean(axis=2)
    desk, paper = np.quantile(grey, [0.3, 0.97])
    if max(grey.shape) <= 64 or paper < 1.5 * desk + 0.05:
        return image
    regions, _ = ndimage.label(grey > (desk + paper) / 2)
    is_bright = regions == np.bincount(regions[regions > 0], minlength=1).argmax()
    is_sheet = ndimage.binary_fill_holes(is_bright)
    angles = np.radians(np.arange(0, 180, 3))
    extents = np.ptp(np.argwhere(is_sheet) @ [np.cos(angles), np.sin(angles)], axis=0) + 1
    sides = min(zip(*np.split(extents, 2), strict=True), key=np.prod)
    is_inside = ndimage.binary_erosion(is_sheet, _TOUCHING, 2)
    if (
        is_sheet[1:-1, 1:-1].sum() < is_sheet.sum()  # It may be the light beside a shadow.
        or is_sheet.sum() < _SHEET_FILLS * np.prod(sides)
        or max(sides) > 2 * min(sides)
        or is_bright.sum() < 0.75 * is_sheet.sum()
        or not is_inside.any()
    ):
        return image
    mask = np.asarray(Image.fromarray(is_inside).resize(image.shape[1::-1]))
    left, top, right, bottom = map(int, _box_of(mask))
    return np.where(mask[..., None], image, np.median(image[mask], axis=0))[top:bottom, left:right]


def _evenly_lit(image: np.ndarray) -> np.ndarray:
    """Divides by a quadratic that is fitted to the gentle slopes, and so not to ink or shadows.

    Beside a shadow's edge, a slope would form a ridge that looks like a stroke.
    """
    small = np.log(_shrunk(image, _LIGHT_SIDE).mean(axis=2) + _DARKEST_PAPER)

    def terms(shape: tuple[int, ...]) -> np.ndarray:  # [H, W, 5]
        y, x = np.meshgrid(*((np.arange(n) + 0.5) / n for n in shape[:2]), indexing="ij")
        return np.stack([y, x, y * y, y * x, x * x], axis=2, dtype=np.float32)

    design = np.concatenate([np.diff(terms(small.shape), axis=a).reshape(-1, 5) for a in (0, 1)])
    slopes = np.concatenate([np.diff(small, axis=axis).ravel() for axis in (0, 1)])
    fit = np.zeros(5, np.float32)
    for _ in range(5):
        misses = np.abs(slopes - design @ fit)
        is_gentle = misses <= np.quantile(misses, 0.6)
        fit = np.linalg.lstsq(design[is_gentle], slopes[is_gentle])[0]
    light = terms(image.shape) @ fit
    even = (image + _DARKEST_PAPER) * np.exp(light.mean() - light)[..., None] - _DARKEST_PAPER
    return np.maximum(even, 0) / max(1, even.max())


def _paper(plane: np.ndarray, window: int) -> np.ndarray:
    """[H, W] without the dark marks that are narrower than the window."""
    reach = max(1, window // 2)
    # With black beyond the border, a shadow that only cuts a corner is still a wide one.
    closed = ndimage.grey_closing(np.pad(plane, reach), 2 * reach + 1, mode="constant")
    return closed[reach:-reach, reach:-reach]


def _strokelike(plane: np.ndarray, window: int) -> np.ndarray:
    """How sharply [H, W] both rises and falls nearby. What is left of a shadow does only one."""
    total = np.zeros_like(plane)
    for axis in (0, 1):
        slope = ndimage.sobel(plane, axis)
        sides = (np.maximum(each, 0) ** 2 for each in (slope, -slope))
        total += np.minimum(*(ndimage.uniform_filter(side, window) for side in sides))
    return total


def _is_an_edge(grey: np.ndarray, window: int, is_mark: np.ndarray) -> bool:
    """Whether a mark is only the ripple that JPEG leaves along a shadow."""
    slopes = ndimage.sobel(grey, 0) ** 2 + ndimage.sobel(grey, 1) ** 2
    is_one_sided = _strokelike(grey, window) < _ONE_SIDED * ndimage.uniform_filter(slopes, window)
    return is_one_sided[is_mark].mean() > 0.8


def _kind_of_strokes(grey: np.ndarray) -> tuple[bool, int]:
    """Whether they are lighter than the paper, and a window that is safely wider than they are.

    A window that is wider than it need be takes in shadows, and the paper between the strokes.
    """
    # In doubt, ink is dark, unless the ground is nearly black.
    light_odds = np.interp(np.median(grey), [0.1, 0.25], [3, 0.7])

    def merit(kind: tuple[bool, int]) -> float:
        is_light, window = kind
        plane = 1 - grey if is_light else grey
        found = _strokelike(_paper(plane, window) - plane, 2 * window).sum()
        return found / window**0.5 * (light_odds if is_light else 1)

    windows = [window for window in _WINDOWS if window <= max(_WINDOWS[1], max(grey.shape) / 3)]
    is_light, window = max(itertools.product((False, True), windows), key=merit)
    return is_light, 2 * window


def _darkening(image: np.ndarray, window: int) -> np.ndarray:
    """The share [H, W] of the paper's light that is missing, in the channels that miss most."""
    paper = np.stack([_paper(plane, window) for plane in np.moveaxis(image, 2, 0)], axis=2)
    missing = (paper - image) / np.maximum(paper, _DARKEST_PAPER)
    return np.sqrt(np.square(missing).mean(axis=2))


def _character(image: np.ndarray, window: int, faintest: float) -> _Ink | None:
    """The mark that is most like a stroke, with those beside it."""
    darkening = _darkening(image, window)
    low, floor = np.quantile(darkening, [0.1, 0.35])  # About one deviation of the noise apart.
    darkening -= floor
    strokelike = _strokelike(darkening, window)
    level = np.quantile(darkening[strokelike >= 0.5 * strokelike.max()], 0.9)
    if level < max(faintest, _NOISE_FACTOR * (floor - low)):
        return None
    marks, count = ndimage.label(darkening > 0.35 * level, _TOUCHING)
    strength = np.bincount(marks.ravel(), strokelike.ravel(), count + 1)
    strength[0] = 0
    is_character = marks == strength.argmax()
    is_stroke = (strength > 0.03 * strength.max())[marks]  # And no speck.
    while True:  # A lifted pen leaves a character in pieces.
        left, top, right, bottom = _box_of(is_character)
        gap = 0.3 * max(right - left, bottom - top)
        is_near = ndimage.distance_transform_edt(~is_character) <= gap
        joined = np.isin(marks, marks[is_near & is_stroke])
        if joined.sum() == is_character.sum():
            return _Ink(darkening / np.quantile(darkening[is_character], 0.8), is_character)
        is_character = joined


def _box_of(mask: np.ndarray) -> Box:
    rows, columns = (np.flatnonzero(mask.any(axis=axis)).tolist() for axis in (1, 0))
    return columns[0], rows[0], columns[-1] + 1, rows[-1] + 1


def _as_in_mnist(ink: _Ink) -> np.ndarray:
    """Strokes of at least MNIST's width, fitted into its box."""
    amount = np.clip((ink.amount - 0.15) / 0.75, 0, 1)
    amount = np.pad(amount * ndimage.binary_dilation(ink.is_character, _TOUCHING, 2), _CLOSE_UP)
    left, top, right, bottom = _box_of(np.pad(ink.is_character, _CLOSE_UP))
    size = max(right - left, bottom - top)
    outline = np.hypot(*np.gradient(amount)).sum()
    missing = max(0, _THINNEST * size - 2 * amount.sum() / outline)
    if reach := round(missing / 2):
        offsets = np.arange(-reach, reach + 1)
        amount = ndimage.grey_dilation(
            amount, footprint=np.hypot(offsets, offsets[:, None]) <= reach + 0.3
        )
    half = (size + 2 * reach) * SHAPE[0] / _BOX / 2
    column, row = (left + right) / 2, (top + bottom) / 2
    box = (column - half, row - half, column + half, row + half)
    return np.clip(_resized(amount[..., None], SHAPE[0] / (2 * half), box), 0, 1)
