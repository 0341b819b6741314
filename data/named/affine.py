"""Generated affine MNIST: digits warped by the recipe of affNIST.

In (row, column) coordinates, with the digit centred in a 40×40 frame whose centre is c:

    destination = S·H·R·(source − c) + c + t

R rotates, H = [[1, shear], [0, 1]], S scales each axis and t shifts.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from PIL import Image

from data import pixels
from data.errors import DataError, check_seed
from data.fingerprints import digest
from data.split import Split

FRAME = 40
_CENTRE = (FRAME - 1) / 2
# Bounds of the degrees, the shear, the row scale and the column scale.
_LOWEST = np.array([-20, -0.2, 0.8, 0.8])
_HIGHEST = np.array([20, 0.2, 1.2, 1.2])
_STREAM = 3  # Keeps these draws apart from other uses of the seed.
_BATCH = 2048


@dataclasses.dataclass(frozen=True, eq=False)
class AffineTransforms:
    """One transform an image, each field an array [N]. Positive degrees turn anticlockwise."""

    degrees: np.ndarray
    shear: np.ndarray
    row_scale: np.ndarray
    column_scale: np.ndarray
    row_shift: np.ndarray
    column_shift: np.ndarray

    def __len__(self) -> int:
        return len(self.degrees)


def warp(images: np.ndarray, transforms: AffineTransforms) -> np.ndarray:
    """Warps grey images, sampling bilinearly and truncating to 8 bits as affNIST does.

    Args:
        images: [N, H, W] or [N, H, W, 1], at most 40×40, as floats in [0, 1] or as uint8.
        transforms: One for each image. A field that is a single number applies to all.

    Returns:
        float32 [N, 40, 40, 1] in [0, 1].
    """
    frames = _frames(np.asarray(images))
    try:
        fields = [np.broadcast_to(field, len(frames)) for field in dataclasses.astuple(transforms)]
    except ValueError as error:
        raise DataError(f"Give one transform for each of the {len(frames)} images.") from error
    parameters = np.stack(fields, axis=1).astype(np.float64)  # [N, 6]
    if not np.isfinite(parameters).all() or not parameters[:, 2:4].all():
        raise DataError("A transform is not finite or has a scale of 0. Use other values.")
    # The shift is undone by starting the output window at −t.
    maps = _pillow_maps(_matrices(parameters[:, :4]), -parameters[:, 4:])
    warped = np.zeros((len(frames), FRAME, FRAME, 1), np.float32)
    for index, (frame, inverse) in enumerate(zip(_bordered(frames), maps, strict=True)):
        warped[index, :, :, 0] = np.asarray(_sample(frame, inverse, (FRAME, FRAME)))
    return warped / 255


def affine_digits(split: Split, *, seed: int, passes: int = 1) -> "AffineDigits":
    """Warps every digit `passes` times over, by random transforms from affNIST's ranges.

    Image p·len(split) + i is digit i in pass p. It depends on `seed`, p and i alone.
    """
    check_seed(seed)
    _check_shape(split.image_shape)
    if passes < 1:
        raise DataError(f"The number of passes is {passes}. Use 1 or more.")
    return AffineDigits(split, seed, passes)


class AffineDigits(Split):
    """The split that `affine_digits` returns."""

    _slow = True

    def __init__(self, digits: Split, seed: int, passes: int) -> None:
        super().__init__(
            passes * len(digits),
            (FRAME, FRAME, 1),
            None if digits.labels is None else np.concatenate([digits.labels] * passes),
            None if digits.names is None else digits.names * passes,
        )
        self._digits = digits
        self._seed = seed
        generators = (np.random.default_rng([seed, _STREAM, index]) for index in range(passes))
        noise = np.concatenate([generator.random((len(digits), 6)) for generator in generators])
        self._linear = _LOWEST + (_HIGHEST - _LOWEST) * noise[:, :4]
        self._shift_noise = noise[:, 4:]
        # A shift depends on where the warped ink lies, so it is known only after a read.
        self._shifts = np.full((len(self), 2), np.nan)

    @property
    def transforms(self) -> AffineTransforms:
        """The true parameters of every image. Images not read yet are warped to find them."""
        unread = np.flatnonzero(np.isnan(self._shifts[:, 0]))
        for start in range(0, len(unread), _BATCH):
            self._read(unread[start : start + _BATCH])
        return AffineTransforms(*self._linear.T.copy(), *self._shifts.T.copy())

    def _read(self, indices: np.ndarray) -> np.ndarray:
        frames = _frames(self._digits.read(indices % len(self._digits)))
        matrices = _matrices(self._linear[indices])
        corners, sizes = _windows(frames, matrices)
        maps = _pillow_maps(matrices, corners)
        warped = np.zeros((len(indices), FRAME, FRAME, 1), np.uint8)
        for row, (index, frame) in enumerate(zip(indices, _bordered(frames), strict=True)):
            window = _sample(frame, maps[row], sizes[row])
            left, top, right, bottom = window.getbbox() or (0, 0, 1, 1)
            down = _place(bottom - top, self._shift_noise[index, 0])
            across = _place(right - left, self._shift_noise[index, 1])
            top, left = top - down, left - across  # The frame's corner, within the window.
            warped[row, :, :, 0] = np.asarray(window.crop((left, top, left + FRAME, top + FRAME)))
            self._shifts[index] = (-top - corners[row, 0], -left - corners[row, 1])
        return warped / np.float32(255)

    def _identity(self) -> str:
        return digest("affine", self._digits.fingerprint, int(self._seed))


def _place(extent: int, noise: float) -> int:
    """Where ink of this extent starts: anywhere in the frame, or centred if it cannot fit."""
    slack = FRAME - extent
    return int(noise * (slack + 1)) if slack >= 0 else slack // 2


def _check_shape(shape: Sequence[int]) -> None:
    if len(shape) != 3 or max(shape[:2]) > FRAME or shape[2] != 1:
        raise DataError(
            f"Affine warps need grey images of at most {FRAME}×{FRAME} pixels, and these are "
            f"{'×'.join(map(str, shape))}. Use digits, such as --dataset=mnist."
        )


def _frames(images: np.ndarray) -> np.ndarray:
    """Centres the images in the frame, as uint8 [N, 40, 40]."""
    if images.ndim == 3:
        images = images[..., None]
    _check_shape(images.shape[1:])
    if images.dtype != np.uint8:
        images = np.rint(np.clip(images, 0, 1) * 255).astype(np.uint8)
    return pixels.pad_to(images, (FRAME, FRAME))[..., 0]


def _bordered(frames: np.ndarray) -> np.ndarray:
    """Adds a black pixel all round, since Pillow repeats the edge where it should fade out."""
    return np.pad(frames, ((0, 0), (1, 1), (1, 1)))


def _matrices(linear: np.ndarray) -> np.ndarray:
    """S·H·R as [N, 2, 2], from rows of (degrees, shear, row scale, column scale)."""
    angle, shear = np.radians(linear[:, 0]), linear[:, 1]
    # Rounded, or truncation would take a grey level from an exact quarter turn.
    cos, sin = np.cos(angle).round(12), np.sin(angle).round(12)
    sheared = np.array([[cos + shear * sin, shear * cos - sin], [sin, cos]]).transpose(2, 0, 1)
    return linear[:, 2:4, None] * sheared


def _windows(frames: np.ndarray, matrices: np.ndarray) -> tuple[np.ndarray, list[list[int]]]:
    """The corner [N, 2] and the size of a window that holds all of each unshifted warp."""
    inked = np.stack([frames.any(axis=2), frames.any(axis=1)], axis=1)  # [N, 2, 40]
    first, last = inked.argmax(axis=2), FRAME - 1 - inked[:, :, ::-1].argmax(axis=2)
    middle = np.einsum("nij,nj->ni", matrices, (first + last) / 2 - _CENTRE) + _CENTRE
    # Interpolation spreads ink by up to one source pixel.
    reach = np.einsum("nij,nj->ni", np.abs(matrices), (last - first) / 2 + 1)
    corners = np.ceil(middle - reach).astype(np.int64)
    return corners, (np.floor(middle + reach).astype(np.int64) + 1 - corners).tolist()


def _pillow_maps(matrices: np.ndarray, corners: np.ndarray) -> list[list[float]]:
    """Pillow's coefficients from an output window, at `corners`, back to the bordered frame."""
    inverse = np.linalg.inv(matrices)
    # Pillow puts pixel centres at halves; the border adds one more.
    offset = np.einsum("nij,nj->ni", inverse, corners - 0.5 - _CENTRE) + _CENTRE + 1.5
    as_xy = np.concatenate([inverse[:, ::-1, ::-1], offset[:, ::-1, None]], axis=2)
    return as_xy.reshape(-1, 6).tolist()


def _sample(frame: np.ndarray, inverse: list[float], size: Sequence[int]) -> Image.Image:
    return Image.fromarray(frame).transform(
        (size[1], size[0]), Image.Transform.AFFINE, inverse, Image.Resampling.BILINEAR
    )
