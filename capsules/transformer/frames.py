"""Where an image's capsules lie, and how a drawing is put there.

A frame [B, 2, 2] holds the middle and then the half-length, of the rows and then of the columns.
"""

from keras import ops

from capsules.backend import Tensor
from capsules.layers.sampling import pixel_places

_REACH = 2  # A frame's half-length, in standard deviations.
_CELL_VARIANCE = 1 / 12  # Gives a single cell a size.
_FAINTEST = 1e-9  # With no presence at all, the frame is the whole grid's.


def _indices(count: Tensor | int, like: Tensor) -> Tensor:
    return ops.cast(ops.arange(count), like.dtype)


def frame_of(presence: Tensor) -> Tensor:
    """From the mean and the variance of a presence [B, rows, columns], in cells."""
    fields = []
    for summed in (2, 1):
        mass = ops.sum(presence, axis=summed) + _FAINTEST  # [B, side]
        mass = mass / ops.sum(mass, axis=1, keepdims=True)
        places = _indices(ops.shape(mass)[1], mass)
        middle = ops.sum(mass * places, axis=1)
        variance = ops.sum(mass * ops.square(places - middle[:, None]), axis=1)
        fields.append(ops.stack([middle, _REACH * ops.sqrt(variance + _CELL_VARIANCE)], axis=1))
    return ops.stack(fields, axis=2)


def whole_frame(presence: Tensor) -> Tensor:
    """The frame whose edges are the grid's."""
    sides = ops.stack([ops.cast(side, presence.dtype) for side in ops.shape(presence)[1:]])
    return ops.zeros_like(presence[:, :1, :1]) + ops.stack([(sides - 1) / 2, sides / 2])


def _within(frame: Tensor, axis: int, count: Tensor | int) -> Tensor:
    """The place [B, count] of each row or column, where the frame's edges are at ±1."""
    return (_indices(count, frame) - frame[:, :1, axis]) / frame[:, 1:, axis]


def places_in(frame: Tensor, rows: Tensor | int, columns: Tensor | int) -> Tensor:
    """The row and the column of every cell within the frame: [B, 2, rows·columns]."""
    places = pixel_places(rows, columns, frame.dtype)
    return (places - frame[:, 0, :, None]) / frame[:, 1, :, None]


def stretched(canvas: Tensor, frame: Tensor, size: tuple) -> Tensor:
    """Fills each frame with its canvas [B, S, S, C], whose edges go on beyond it: [B, H, W, C]."""
    _, side, _, channels = canvas.shape

    def bilinear(axis: int) -> Tensor:  # [B, H or W, S]
        places = ops.clip(((_within(frame, axis, size[axis]) + 1) * side - 1) / 2, 0, side - 1)
        return ops.relu(1 - ops.abs(places[..., None] - _indices(side, frame)))

    wide = ops.matmul(
        bilinear(1), ops.reshape(ops.swapaxes(canvas, 1, 2), [-1, side, side * channels])
    )
    wide = ops.swapaxes(ops.reshape(wide, [-1, size[1], side, channels]), 1, 2)  # [B, S, W, C]
    whole = ops.matmul(bilinear(0), ops.reshape(wide, [-1, side, size[1] * channels]))
    return ops.reshape(whole, [-1, *size, channels])
