"""Operations on batches of float32 images [n, H, W, C] in [0, 1]."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from data.errors import DataError
from data.reading import Range

Size = tuple[int, int]  # (H, W)

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Below this, a picture shown on black counts as not showing at all.
_INVISIBLE = 0.25


def scaled(values: np.ndarray, ends: Range) -> np.ndarray:
    """Stored values as a new array in [0, 1], where `ends` are those of black and white."""
    black, white = ends
    images = (values - np.float64(black) if black else values).astype(np.float32, order="C")
    images /= white - black
    return np.clip(images, 0, 1, out=images)


def resize(images: np.ndarray, size: Size) -> np.ndarray:
    """Resamples bilinearly, averaging over the area when it shrinks."""
    if images.shape[1:3] == size:
        return images
    resized = np.empty((len(images), *size, images.shape[3]), np.float32)
    for index, channel in np.ndindex(len(images), images.shape[3]):
        plane = Image.fromarray(images[index, :, :, channel])
        resized[index, :, :, channel] = np.asarray(
            plane.resize(size[::-1], Image.Resampling.BILINEAR)
        )
    return np.clip(resized, 0, 1, out=resized)


def resize_within(images: np.ndarray, size: Size) -> np.ndarray:
    """Resizes in proportion to fit `size`, and fills the rest with each image's ground."""
    longer = max(images.shape[1] * size[1], images.shape[2] * size[0])
    height, width = (
        max(1, (side * size[0] * size[1] + longer // 2) // longer) for side in images.shape[1:3]
    )
    resized = resize(images, (height, width))
    if (height, width) == size:
        return resized
    ground = ground_of(resized)
    return np.clip(pad_to(resized - ground, size) + ground, 0, 1)


def ground_of(images: np.ndarray) -> np.ndarray:
    """The colour [n, 1, 1, C] of the plain ground: the median of the border."""
    border = np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], 1)
    return np.quantile(border, 0.5, axis=1, method="lower")[:, None, None]


def pad_to(images: np.ndarray, size: Size) -> np.ndarray:
    """Centres the images on black. An odd pixel goes to the bottom and the right."""
    count, height, width, channels = images.shape
    if (height, width) == size:
        return images
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    padded = np.zeros((count, *size, channels), images.dtype)
    padded[:, top : top + height, left : left + width] = images
    return padded


def crop(images: np.ndarray, corners: np.ndarray, size: Size) -> np.ndarray:
    """Cuts a window from each image, at its own (top, left) in `corners`, [n, 2]."""
    windows = sliding_window_view(images, (*size, images.shape[3]), axis=(1, 2, 3))
    return windows[np.arange(len(images)), corners[:, 0], corners[:, 1], 0]


def shift(images: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Moves each image (down, right) by its whole-pixel `offsets`, [n, 2], filling with black."""
    height, width = images.shape[1:3]
    margin = int(np.abs(offsets).max())
    padded = pad_to(images, (height + 2 * margin, width + 2 * margin))
    return crop(padded, margin - offsets, (height, width))


def whole_numbers(noise: np.ndarray, low: int | np.ndarray, high: int | np.ndarray) -> np.ndarray:
    """Turns uniform noise in [0, 1) into integers uniform from `low` to `high`, both included."""
    return low + (noise * (high - low + 1)).astype(np.int64)


def flatten_alpha(images: np.ndarray, ground: float | None = None) -> np.ndarray:
    """Drops a last, alpha channel. With no `ground`, dark ink lies on white and other on black."""
    colour, alpha = images[..., :-1], images[..., -1:]
    on_black = colour * alpha
    is_dark = on_black.max(axis=(1, 2, 3), keepdims=True) < _INVISIBLE
    return np.minimum(on_black + (is_dark if ground is None else ground) * (1 - alpha), 1)


def convert_channels(images: np.ndarray, channels: int) -> np.ndarray:
    """Converts between grey, stereo pairs, RGB and RGBA, by way of grey where nothing is closer."""
    present = images.shape[3]
    if present == channels:
        return images
    if present == 1:
        return np.repeat(images, channels, axis=3)
    check_convertible(present, channels)
    if present == 4:
        return convert_channels(flatten_alpha(images), channels)
    if present == 3 and channels == 4:
        return np.concatenate([images, np.ones_like(images[..., :1])], axis=3)
    if present == 2:
        return convert_channels(images.mean(axis=3, keepdims=True), channels)
    # Written as offsets from green, so that grey stored as RGB comes back exactly.
    red, green, blue = images[..., :1], images[..., 1:2], images[..., 2:]
    grey = green + _LUMA[0] * (red - green) + _LUMA[2] * (blue - green)
    return convert_channels(grey, channels)


def check_convertible(present: int, channels: int) -> None:
    if present not in (1, channels) and max(present, channels) > 4:
        raise DataError(
            f"The images have {present} channels and the model takes {channels}. "
            f"Give --dataset images with {channels}, or train a model on these."
        )
