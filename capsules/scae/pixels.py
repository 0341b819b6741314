"""The pixels at which an image's likelihood is taken: all of them, or a sample."""

from typing import NamedTuple

from keras import ops

from capsules.backend import Tensor, dtype_of
from capsules.layers.sampling import pixel_places

_NEAR = 5  # The side of the square within which a pixel is near ink.


class Pixels(NamedTuple):
    """P pixels of each image. x and y run from −1 to 1 between the outer pixels' centres."""

    x: Tensor  # [B or 1, P]
    y: Tensor  # [B or 1, P]
    values: Tensor  # [B, C, P]
    weights: Tensor | float  # [B, P]: how many pixels each stands for.


def _unit(index: Tensor, side: int) -> Tensor:
    return (2 * index - (side - 1)) / max(side - 1, 1)


def places(height: int, width: int, dtype: str) -> tuple[Tensor, Tensor]:
    """x and y of every pixel, row by row: each [1, H·W]."""
    rows, columns = ops.split(pixel_places(height, width, dtype), 2)
    return _unit(columns, width), _unit(rows, height)


def every_pixel(images: Tensor) -> Pixels:
    _, height, width, channels = images.shape
    values = ops.swapaxes(ops.reshape(images, [-1, height * width, channels]), 1, 2)
    return Pixels(*places(height, width, dtype_of(images)), values, 1.0)


def sampled_pixels(images: Tensor, count: int, offsets: Tensor) -> Pixels:
    """Half of them from anywhere, and half from near the ink.

    Each pixel gets a length, the number of times that it should be drawn. They are laid end to
    end, and a comb with teeth one apart picks among them. Over `offsets` [B, 1] that are uniform
    from 0 to 1, a weighted sum of the picks averages to the sum over all pixels.
    """
    _, height, width, _ = images.shape
    contrast = ops.square(images - ops.mean(images, axis=(1, 2), keepdims=True))
    ink = ops.average_pool(ops.sum(contrast, 3, keepdims=True), _NEAR, 1, "same", "channels_last")
    ink = ops.reshape(ink, [-1, height * width]) + 1e-6  # A blank image is sampled evenly.
    lengths = count / 2 * (1 / (height * width) + ink / ops.sum(ink, axis=1, keepdims=True))
    teeth = ops.floor(ops.cumsum(lengths, axis=1) + offsets)
    picks, chosen = ops.top_k(teeth - ops.pad(teeth[:, :-1], [[0, 0], [1, 0]]), count, sorted=False)

    dtype = dtype_of(images)
    x, y = ops.cast(chosen % width, dtype), ops.cast(chosen // width, dtype)
    values = ops.take_along_axis(every_pixel(images).values, chosen[:, None], axis=2)
    weights = picks / ops.take_along_axis(lengths, chosen, axis=1)
    return Pixels(_unit(x, width), _unit(y, height), values, weights)
