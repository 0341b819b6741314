"""The views of an image: random ones to learn from, and fixed ones over which a code is averaged.

Axes: B batch, S the side of the square that a stem takes, C channels, V views.
"""

import math
from typing import NamedTuple

import numpy as np
from keras import ops
from PIL import Image

from capsules.backend import Tensor, constant, gather

MILD, STRONG = 1, 2
_CLOSE_UP = 0.85  # The share of the side that the second fixed view shows.
_KNOTS = 4  # An elastic field is smooth between so many points a side.
_SCALARS = 10
_SHEAR_AND_PATCH = 7


class Distortions(NamedTuple):
    """What a view may do to a shape, beyond a camera's moves. Each is a share of the side."""

    elastic: float = 0
    shear: float = 0
    patch: float = 0


_NONE = Distortions()


def resizing_matrix(stored: int, wanted: int, kernel: int = Image.Resampling.BICUBIC) -> np.ndarray:
    """[wanted, stored]. Resizing is linear, so this is what it makes of the identity."""
    identity = Image.fromarray(np.eye(stored, dtype=np.float32))
    return np.asarray(identity.resize((stored, wanted), kernel))


def _resampled(images: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    planes = ops.einsum("bhwc,ph->bcwp", images, constant(rows, images))
    return ops.einsum("bcwp,qw->bpqc", planes, constant(columns, images))


def squared(images: Tensor, side: int, shown: float = 1) -> Tensor:
    """[B, H, W, C] → [B, S, S, C], in proportion, with the edges drawn out to fill the square."""
    whole = side + 2 * round(side * (1 / shown - 1) / 2)

    def matrix(stored: int) -> np.ndarray:
        wanted = max(1, round(stored * whole / max(images.shape[1:3])))
        places = np.arange(side) + (wanted - side) // 2
        return resizing_matrix(stored, wanted)[places.clip(0, wanted - 1)]

    return ops.clip(_resampled(images, *map(matrix, images.shape[1:3])), 0, 1)


def fixed_views(images: Tensor, side: int, orientation: str) -> list[Tensor]:
    """The image and a close-up of it; or, for `any`, its four quarter turns and their mirrors."""
    views = [squared(images, side)]
    if orientation == "upright":
        return [*views, squared(images, side, _CLOSE_UP)]
    views += [ops.transpose(views[0], (0, 2, 1, 3))]
    for axis in (1, 2):
        views += [ops.flip(view, axis) for view in views]
    return views


def noise_size(channels: int, distortions: Distortions = _NONE) -> int:
    more = _SHEAR_AND_PATCH if distortions.shear or distortions.patch else 0
    return _SCALARS + 2 * _KNOTS**2 + channels + more


def random_view(
    squares: Tensor,
    noise: Tensor,
    strength: int,
    orientation: str,
    distortions: Distortions = _NONE,
) -> Tensor:
    """One view of each of [B, S, S, C], from uniform noise [B, noise_size(C, …)] within ±1."""
    _, side, _, channels = squares.shape
    elastic, shear, patch = distortions
    scalars, knots = noise[:, :_SCALARS], noise[:, _SCALARS : noise_size(0)]
    gains, more = noise[:, noise_size(0) : noise_size(channels)], noise[:, noise_size(channels) :]
    zoom, aspect, turn, mirror, down, across, *light = ops.unstack(scalars[..., None, None], axis=1)
    extra = strength - MILD

    # Where each pixel of the view lies in the image, whose edges are at ±1.
    places = constant((2 * np.arange(side) + 1) / side - 1, squares)
    scale, stretch = ops.exp(0.2 * strength * zoom - 0.12 * extra), ops.exp(0.15 * extra * aspect)
    y, x = scale / stretch * places[:, None], scale * stretch * places[None, :]
    if shear:
        x = x + shear * strength / STRONG * more[:, 0, None, None] * y
    if orientation == "any":
        angle, x = math.pi * turn, ops.where(mirror < 0, -x, x)
    else:
        angle = math.radians(10) * strength * turn
    cos, sin, reach = ops.cos(angle), ops.sin(angle), 0.14 * math.sqrt(strength)
    rows, columns = sin * x + cos * y + reach * down, cos * x - sin * y + reach * across
    if elastic:
        smooth = resizing_matrix(_KNOTS, side)
        field = _resampled(ops.reshape(knots, [-1, _KNOTS, _KNOTS, 2]), smooth, smooth)
        rows, columns = rows + 2 * elastic * field[..., 0], columns + 2 * elastic * field[..., 1]
    if patch:
        rows, columns = _patched(rows, columns, more[:, 1:], patch)
    return _relit(_sampled(squares, rows, columns), light, gains, strength)


def _patched(rows: Tensor, columns: Tensor, noise: Tensor, largest: float) -> tuple[Tensor, Tensor]:
    """One rectangle shows another part of the image, so that no single stroke can name it."""
    places = ops.stack([rows, columns], axis=3)  # [B, S, S, 2]
    centre, size, source = ops.split(noise[:, None, None], 3, axis=3)
    offsets = places - centre / 2  # Both centres lie in the middle half of the image.
    reach = largest * (5 + 3 * size) / 8  # From a quarter of the largest.
    is_inside = ops.all(ops.abs(offsets) < reach, axis=3, keepdims=True)
    places = ops.where(is_inside, source / 2 + offsets, places)
    return places[..., 0], places[..., 1]


def _sampled(squares: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Bilinear samples at the places [B, S, S]. Beyond an edge, the edge goes on."""
    _, side, _, channels = squares.shape
    pixels = ops.reshape(squares, [-1, channels])
    firsts = side**2 * ops.arange(ops.shape(squares)[0], dtype="int32")[:, None, None]

    def bracket(places: Tensor) -> tuple[Tensor, Tensor]:
        exact = ops.clip(((places + 1) * side - 1) / 2, 0, side - 1)
        below = ops.minimum(ops.floor(exact), side - 2)
        return ops.cast(below, "int32"), (exact - below)[..., None]

    (row, down), (column, across) = bracket(rows), bracket(columns)
    corner = firsts + row * side + column

    def along_row(start: Tensor) -> Tensor:
        return (1 - across) * gather(pixels, start) + across * gather(pixels, start + 1)

    return (1 - down) * along_row(corner) + down * along_row(corner + side)


def _relit(views: Tensor, light: list[Tensor], gains: Tensor, strength: int) -> Tensor:
    gamma, greyness, contrast, brightness = (each[..., None] for each in light)
    views = ops.exp(ops.log(ops.maximum(views, 1e-4)) * ops.exp(0.3 * strength * gamma))
    if views.shape[3] > 1:
        views = views * ops.exp(0.15 * strength * gains)[:, None, None]
        views = ops.where(greyness > 0.4, ops.mean(views, axis=3, keepdims=True), views)  # 30%
    if strength == STRONG:
        mean = ops.mean(views, axis=[1, 2, 3], keepdims=True)
        views = mean + (views - mean) * ops.exp(0.5 * contrast) + 0.1 * brightness
    return ops.clip(views, 0, 1)
