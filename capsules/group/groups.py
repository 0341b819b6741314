"""The groups in which poses can lie.

A pose is a tuple of coordinates, each a tensor of any shape that broadcasts. Routing is
equivariant for any group whose mean and distance obey

    mean(g∘v, w) = g∘mean(v, w)    and    distance(g∘p, g∘v) = distance(p, v).
"""

import abc
import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor, constant, is_compiling

Pose = tuple[Tensor, ...]

# Anything shorter is what rounding leaves of a zero, and must not grow into a whole pose.
NO_POSE = 1e-6


def total(x: Tensor) -> Tensor:
    """Sums [I, ...] over I, as (first + third) + (second + fourth) of its quarters if it has any.

    A quarter turn of an image moves a block's inputs round by one quarter, and this order then
    rounds to the same bits. In any other, votes that nearly cancel would magnify the difference.
    """
    if (x.shape[0] or 1) % 4 == 0 and not is_compiling():  # XLA chooses its own order.
        for _ in range(2):
            x = ops.sum(ops.reshape(x, [2, x.shape[0] // 2, *ops.shape(x)[1:]]), 0)
    return ops.sum(x, 0)


def unit(x: Tensor, y: Tensor) -> Pose:
    """(x + iy) / |x + iy|, or 0 for "no pose": any default direction would break equivariance."""
    # With x * x, TensorFlow would add up the gradient's terms in an order that depends on timing.
    squared = ops.square(x) + ops.square(y)
    has_pose = ops.cast(squared > NO_POSE**2, x.dtype)
    # The root must never see the zero: masking its result alone leaves a NaN gradient.
    scale = has_pose * ops.rsqrt(squared + (1 - has_pose))
    return x * scale, y * scale


def _euclidean(p: Pose, v: Pose) -> Tensor:
    squared = sum(ops.square(a - b) for a, b in zip(p, v, strict=True))
    is_apart = ops.cast(squared > 0, p[0].dtype)
    return is_apart * ops.sqrt(squared + (1 - is_apart))


class Group(abc.ABC):
    """What routing needs of a group."""

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of coordinates in a pose."""

    @abc.abstractmethod
    def compose(self, g: Pose, h: Pose) -> Pose:
        """g∘h."""

    @abc.abstractmethod
    def mean(self, poses: Pose, weights: Tensor) -> Pose:
        """The weighted mean over the first axis, or zeros where there is none."""

    @abc.abstractmethod
    def distance(self, p: Pose, v: Pose) -> Tensor:
        """δ(p, v), which is least where they are equal."""

    def agreement(self, p: Pose, v: Pose) -> Tensor:
        """The distance as a share from 0 to 1, which is 1 where they are equal."""
        return ops.exp(-self.distance(p, v))

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Group":
        return cls(**config)


@keras.saving.register_keras_serializable(package="capsules")
@dataclasses.dataclass(frozen=True)
class SO2(Group):
    """Rotations of the plane, as unit complex numbers (x, y): x to the right, y downwards."""

    @property
    def size(self) -> int:
        return 2

    def compose(self, g: Pose, h: Pose) -> Pose:
        return g[0] * h[0] - g[1] * h[1], g[0] * h[1] + g[1] * h[0]

    def inverse(self, g: Pose) -> Pose:
        return g[0], -g[1]

    def mean(self, poses: Pose, weights: Tensor) -> Pose:
        return unit(*(total(weights * coordinate) for coordinate in poses))

    def distance(self, p: Pose, v: Pose) -> Tensor:
        return -(p[0] * v[0] + p[1] * v[1])

    def agreement(self, p: Pose, v: Pose) -> Tensor:
        return 0.5 - 0.5 * self.distance(p, v)


@keras.saving.register_keras_serializable(package="capsules")
@dataclasses.dataclass(frozen=True)
class Translations(Group):
    """(Rⁿ, +), with the Euclidean distance."""

    dimensions: int = 2

    def __post_init__(self) -> None:
        checks.count("dimensions", self.dimensions)

    @property
    def size(self) -> int:
        return self.dimensions

    def compose(self, g: Pose, h: Pose) -> Pose:
        return tuple(a + b for a, b in zip(g, h, strict=True))

    def mean(self, poses: Pose, weights: Tensor) -> Pose:
        mass = total(weights)
        return tuple(ops.divide_no_nan(total(weights * x), mass) for x in poses)

    def distance(self, p: Pose, v: Pose) -> Tensor:
        return _euclidean(p, v)


@keras.saving.register_keras_serializable(package="capsules")
@dataclasses.dataclass(frozen=True)
class SO3(Group):
    """Rotations of space, as 3×3 matrices row by row, with the Frobenius distance."""

    @property
    def size(self) -> int:
        return 9

    def compose(self, g: Pose, h: Pose) -> Pose:
        return tuple(
            sum(g[3 * row + k] * h[3 * k + column] for k in range(3))
            for row, column in itertools.product(range(3), repeat=2)
        )

    def mean(self, poses: Pose, weights: Tensor) -> Pose:
        sums = ops.stack([total(weights * coordinate) for coordinate in poses], axis=-1)
        nearest = _nearest_rotation(ops.reshape(sums, [-1, 3, 3]))
        return tuple(ops.unstack(ops.reshape(nearest, ops.shape(sums)), 9, axis=-1))

    def distance(self, p: Pose, v: Pose) -> Tensor:
        return _euclidean(p, v)

    def agreement(self, p: Pose, v: Pose) -> Tensor:
        # 1 − δ²/8, the squared cosine of half the angle between them, as in the plane.
        return (1 + sum(a * b for a, b in zip(p, v, strict=True))) / 4


def _transposed(matrices: Tensor) -> Tensor:
    return ops.swapaxes(matrices, -1, -2)


def _nearest_rotation(matrices: Tensor) -> Tensor:
    """R = U·diag(1, 1, det UVᵀ)·Vᵀ for each M = UΣVᵀ of [N, 3, 3], or 0 if it is not unique.

    The SVD's own gradient divides by σi − σj, and agreeing votes make those equal. The polar
    factor's divides by σi + σj: dR = U·[(A − Aᵀ)ij / (σi + σj)]·Vᵀ, with A = Uᵀ·dM·V.
    """
    fixed = ops.stop_gradient(matrices)
    u, sigma, v_t = ops.svd(fixed)
    sign = ops.sign(ops.det(u @ v_t))
    signs = ops.stack([ops.ones_like(sign), ops.ones_like(sign), sign], axis=1)
    sigma, u = sigma * signs, u * signs[:, None]
    is_unique = ops.cast(sigma[:, 1] + sigma[:, 2] > NO_POSE, sigma.dtype)[:, None, None]

    change = _transposed(u) @ (matrices - fixed) @ _transposed(v_t)  # 0, with M's gradient.
    sums = ops.maximum(sigma[:, :, None] + sigma[:, None], NO_POSE)
    turn = constant(np.eye(3), sigma) + (change - _transposed(change)) / sums
    return is_unique * (u @ turn @ v_t)


@keras.saving.register_keras_serializable(package="capsules")
@dataclasses.dataclass(frozen=True, init=False)
class Product(Group):
    """The direct product: the factors' coordinates one after another. Distances add."""

    factors: tuple[Group, ...]

    def __init__(self, *factors: Group) -> None:
        if not factors or not all(isinstance(factor, Group) for factor in factors):
            raise ValueError(f"Product takes one group or more, such as SO2(); got {factors!r}.")
        object.__setattr__(self, "factors", factors)

    @property
    def size(self) -> int:
        return sum(factor.size for factor in self.factors)

    def _parts(self) -> Iterator[tuple[Group, slice]]:
        ends = itertools.accumulate(factor.size for factor in self.factors)
        return ((f, slice(end - f.size, end)) for f, end in zip(self.factors, ends, strict=True))

    def compose(self, g: Pose, h: Pose) -> Pose:
        return tuple(x for factor, at in self._parts() for x in factor.compose(g[at], h[at]))

    def mean(self, poses: Pose, weights: Tensor) -> Pose:
        return tuple(x for factor, at in self._parts() for x in factor.mean(poses[at], weights))

    def distance(self, p: Pose, v: Pose) -> Tensor:
        return sum(factor.distance(p[at], v[at]) for factor, at in self._parts())

    def agreement(self, p: Pose, v: Pose) -> Tensor:
        shares = (factor.agreement(p[at], v[at]) for factor, at in self._parts())
        return functools.reduce(operator.mul, shares)

    def get_config(self) -> dict[str, Any]:
        return {"factors": [keras.saving.serialize_keras_object(f) for f in self.factors]}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Product":
        return cls(*map(keras.saving.deserialize_keras_object, config["factors"]))
