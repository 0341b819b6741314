"""Reads images between their pixels."""

from keras import ops

from capsules.backend import Tensor, gather


def pixel_places(height: Tensor | int, width: Tensor | int, dtype: str) -> Tensor:
    """The row and the column of each pixel: [2, height·width]."""
    pixels = ops.arange(height * width)
    return ops.cast(ops.stack([pixels // width, pixels % width]), dtype)


def sample(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Reads [B, H, W, C] bilinearly at the points [B, n], with 0 outside: [B, n, C]."""
    _, height, width, channels = ops.shape(images)
    # One pixel of 0 all round, and one more for the far neighbour of the last.
    pixels = ops.reshape(ops.pad(images, [[0, 0], [1, 2], [1, 2], [0, 0]]), [-1, channels])
    rows = ops.clip(rows + 1, 0, ops.cast(height + 1, rows.dtype))
    columns = ops.clip(columns + 1, 0, ops.cast(width + 1, rows.dtype))
    top, left = ops.floor(rows), ops.floor(columns)
    down, across = (rows - top)[..., None], (columns - left)[..., None]
    first_row = ops.arange(ops.shape(images)[0])[:, None] * (height + 3)
    corner = (first_row + ops.cast(top, "int32")) * (width + 3) + ops.cast(left, "int32")

    def along_row(start: Tensor) -> Tensor:
        return (1 - across) * gather(pixels, start) + across * gather(pixels, start + 1)

    return (1 - down) * along_row(corner) + down * along_row(corner + width + 3)
