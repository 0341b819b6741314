"""Affine maps of the plane, in which parts and objects state their poses."""

import math
from typing import NamedTuple

from keras import ops

from capsules.backend import Tensor
from capsules.layers.ops import cos_and_sin


class Affine(NamedTuple):
    """The top two rows of 3×3 matrices, with a tensor for each entry. x is the column."""

    xx: Tensor
    xy: Tensor
    x: Tensor
    yx: Tensor
    yy: Tensor
    y: Tensor

    @classmethod
    def of(cls, poses: Tensor, axis: int = -1) -> "Affine":
        return cls(*ops.unstack(ops.convert_to_tensor(poses), 6, axis=axis))

    def poses(self, axis: int = -1) -> Tensor:
        """The six entries along a new axis."""
        return ops.stack(list(self), axis=axis)

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return self.xx * x + self.xy * y + self.x, self.yx * x + self.yy * y + self.y

    def __matmul__(self, other: "Affine") -> "Affine":
        x, y = self(other.x, other.y)
        xx, xy = self.xx * other.xx + self.xy * other.yx, self.xx * other.xy + self.xy * other.yy
        yx, yy = self.yx * other.xx + self.yy * other.yx, self.yx * other.xy + self.yy * other.yy
        return Affine(xx, xy, x, yx, yy, y)

    def inverse(self) -> "Affine":
        determinant = self.xx * self.yy - self.xy * self.yx
        xx, xy, yx, yy = (entry / determinant for entry in (self.yy, -self.xy, -self.yx, self.xx))
        return Affine(xx, xy, -xx * self.x - xy * self.y, yx, yy, -yx * self.x - yy * self.y)


def transform(raw: Tensor, similarity: bool = False, axis: int = -1) -> Affine:
    """A(r), for six raw numbers along `axis`. Its determinant is sx·sy, so never below 0.0001."""
    r = ops.unstack(ops.convert_to_tensor(raw), 6, axis=axis)
    sx, sy = ops.sigmoid(r[0]) + 0.01, ops.sigmoid(r[1]) + 0.01
    c, s = cos_and_sin(2 * math.pi * r[2])
    h, tx, ty = (ops.tanh(5 * each) for each in r[3:])
    if similarity:
        return Affine(sx * c, -sx * s, tx, sx * s, sx * c, ty)
    return Affine(sx * c + h * sy * s, -sx * s + h * sy * c, tx, sy * s, sy * c, ty)
