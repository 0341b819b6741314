"""Cutting a square window out of each image, and putting one back, in whole pixels."""

from keras import ops

from capsules.backend import Tensor, dtype_of
from capsules.layers.ops import widest


def centre_of_mass(images: Tensor) -> Tensor:
    """Its (row, column) from the middle of [B, H, W, C], as whole numbers [B, 2]. 0 if blank."""
    ink = ops.sum(ops.abs(widest(images)), axis=3)
    offsets = []
    for axis, size in ((2, images.shape[1]), (1, images.shape[2])):
        profile = ops.sum(ink, axis)
        places = ops.arange(size, dtype=dtype_of(ink)) - (size - 1) / 2
        offsets.append(ops.divide_no_nan(ops.sum(profile * places, 1), ops.sum(profile, 1)))
    offsets = ops.stack(offsets, axis=1)
    # Halves go inwards whatever the last bits say, so that a turned image has the turned offset.
    return ops.cast(ops.sign(offsets) * ops.floor(ops.abs(offsets) + 0.499999), "int32")


def cut(images: Tensor, offsets: Tensor, size: tuple[int, int]) -> Tensor:
    """The [B, *size, C] around each image's middle plus its offset [B, 2], with zeros outside.

    Where a side and the window's differ in parity, the middle falls between two pixels, and
    they are averaged: choosing one would favour a direction.
    """

    def picks(axis: int) -> Tensor:  # [B, window, image]
        wanted, stored = (
            ops.arange(side, dtype=images.dtype) - (side - 1) / 2
            for side in (size[axis], images.shape[1 + axis])
        )
        wanted = wanted + ops.cast(offsets[:, axis, None], images.dtype)
        return ops.relu(1 - ops.abs(wanted[..., None] - stored))

    planes = ops.transpose(images, [0, 3, 1, 2])
    planes = picks(0)[:, None] @ planes @ ops.swapaxes(picks(1), 1, 2)[:, None]
    return ops.transpose(planes, [0, 2, 3, 1])
