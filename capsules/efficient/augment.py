"""The authors' random changes to training images [B, H, W, C].

Each takes noise [B, NOISE], uniform within ±1.
"""

import math

from keras import ops

from capsules.backend import Tensor
from capsules.layers.sampling import sample

NOISE = 8

_SPREAD = 0.33
_INK = 0.1  # Fainter pixels count as margin.
_HOLE = 4
_OBJECT_SHIFT = 1 / 8  # Of a side.


def _places(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's row [1, H, 1] and column [1, 1, W]."""
    rows, columns = (ops.cast(ops.arange(side), images.dtype) for side in images.shape[1:3])
    return rows[None, :, None], columns[None, None]


def _read_at(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    zeros, count = ops.zeros_like(images[..., 0]), math.prod(images.shape[1:3])
    rows, columns = (ops.reshape(zeros + places, [-1, count]) for places in (rows, columns))
    return ops.reshape(sample(images, rows, columns), [-1, *images.shape[1:]])


def _shift_within_margin(images: Tensor, axis: int, share: Tensor) -> Tensor:
    """Whole pixels [B, 1, 1]: that share of the blank margin, on the side that its sign names."""
    side, places = images.shape[axis], _places(images)[axis - 1]
    has_ink = ops.max(ops.max(images, axis=3), axis=3 - axis, keepdims=True) > _INK
    before = ops.min(ops.where(has_ink, places, side - 1), axis=axis, keepdims=True)
    after = ops.min(ops.where(has_ink, side - 1 - places, side - 1), axis=axis, keepdims=True)
    return ops.sign(share) * ops.floor(ops.abs(share) * ops.where(share < 0, before, after))


def vary_digits(images: Tensor, noise: Tensor) -> Tensor:
    """Turns half of them, shifts all within their margins, narrows them, and blanks a square."""
    (_, height, width, _), noise = images.shape, noise[..., None, None]
    normal = ops.clip(_SPREAD * math.sqrt(2) * ops.erfinv(noise[:, :4]), -1, 1)
    turn, down, across, squeeze = ops.unstack(normal, axis=1)
    rows, columns = _places(images)
    y, x = rows - (height - 1) / 2, columns - (width - 1) / 2

    angle = math.radians(30) * turn * ops.cast(noise[:, 4] > 0, images.dtype)
    cos, sin = ops.cos(angle), ops.sin(angle)
    images = _read_at(images, rows + (cos - 1) * y - sin * x, columns + (cos - 1) * x + sin * y)

    narrowed = width - 1 - ops.floor(width / 4 * ops.abs(squeeze))
    images = _read_at(
        images,
        rows - _shift_within_margin(images, 1, down),
        columns + x * (width / narrowed - 1) - _shift_within_margin(images, 2, across),
    )

    def is_in_hole(places: Tensor, side: int, draw: Tensor) -> Tensor:
        first = _HOLE + ops.floor((draw + 1) / 2 * (side - 2 * _HOLE - 1))
        return (places >= first) & (places < first + _HOLE)

    is_blanked = is_in_hole(rows, height, noise[:, 5]) & is_in_hole(columns, width, noise[:, 6])
    return images * (1 - ops.cast(is_blanked, images.dtype))[..., None]


def shift_objects(images: Tensor, noise: Tensor) -> Tensor:
    """By whole pixels, with the edges drawn out. It stands for the authors' random crop."""
    moved = [
        ops.clip(places + ops.round(_OBJECT_SHIFT * side * noise[:, axis, None, None]), 0, side - 1)
        for axis, (places, side) in enumerate(zip(_places(images), images.shape[1:3], strict=True))
    ]
    return _read_at(images, *moved)


def relight(standardized: Tensor, noise: Tensor) -> Tensor:
    """Brightness within ±2 deviations, and contrast from 0.5 to 1.5."""
    brightness, contrast = (noise[:, index, None, None, None] for index in (2, 3))
    mean = ops.mean(standardized, axis=[1, 2], keepdims=True)
    return mean + 2 * brightness + (standardized - mean) * (1 + contrast / 2)
