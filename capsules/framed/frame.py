"""Frames: where an object lies, from the moments of its ink, and the view through that.

A pose is (row, column, degrees, height, width, slant). It carries a point q of the unit square
around 0 to the image, in (row, column) order:

    p = (row, column) + R(degrees) · [[height, 0], [slant·height, width]] · q

Axes: B batch, V views, S the side of a view. An image's sides may be unknown until it arrives.
Coordinates pass through no matrix product, which a GPU would round to 11 bits.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor, constant
from capsules.inputs import sides
from capsules.inputs.ground import border_quartile, ground_of, to_ink
from capsules.layers.ops import widen
from capsules.layers.sampling import pixel_places, sample

POSE_FIELDS = ("row", "column", "degrees", "height", "width", "slant")

# A frame's sides, in standard deviations of the ink.
_HEIGHT, _WIDTH = 4.35, 5.56
# Blurs the width by this share of the height, so that a 1 stays thin.
_THINNEST = 0.3
_PIXEL_VARIANCE = 0.3  # Gives a single pixel a size.
_NOISE_FACTOR = 3  # Times the upper quartile: 3.5 standard deviations of Gaussian noise.


def moments(ink: Tensor) -> tuple[Tensor, Tensor]:
    """The centre μ [B, 2] and the covariance Σ [B, 2, 2] of the ink above the ground's noise."""
    amount = ops.sum(ops.abs(ink), axis=3, keepdims=True)
    mass = ops.relu(amount - _NOISE_FACTOR * border_quartile(amount, 3))[..., 0]
    mass = ops.divide_no_nan(mass, ops.sum(mass, axis=[1, 2], keepdims=True))
    # Measured from the middle, which is therefore the centre of a blank image.
    size = ops.shape(mass)[1:]
    middle = (ops.cast(ops.convert_to_tensor(size), mass.dtype) - 1) / 2
    down, across = (ops.cast(ops.arange(size[i]), mass.dtype) - middle[i] for i in (0, 1))

    def mean_of(values: Tensor) -> Tensor:  # → [B]
        return ops.sum(mass * values, axis=[1, 2])

    mean = ops.stack([mean_of(down[:, None]), mean_of(across)], axis=1)
    # Centred first: E[x²] − μ² would lose the size of an object that lies far from the middle.
    down, across = (down - mean[:, :1])[:, :, None], (across - mean[:, 1:])[:, None]
    tall, mixed, wide = mean_of(down * down), mean_of(down * across), mean_of(across * across)
    covariance = ops.reshape(ops.stack([tall, mixed, mixed, wide], axis=1), [-1, 2, 2])
    return mean + middle, covariance + _PIXEL_VARIANCE * constant([[1, 0], [0, 1]], mass)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """[..., 2, 2] times [..., 2, n]."""
    return left[..., :1] * right[..., :1, :] + left[..., 1:] * right[..., 1:, :]


def _rotation(degrees: Tensor) -> Tensor:
    """[...] → [..., 2, 2]. Positive degrees turn anticlockwise."""
    cos, sin = ops.cos(degrees * (math.pi / 180)), ops.sin(degrees * (math.pi / 180))
    return ops.stack([ops.stack([cos, -sin], -1), ops.stack([sin, cos], -1)], -2)


def fit_poses(centre: Tensor, covariance: Tensor, degrees: Tensor) -> Tensor:
    """The poses [B, V, 6] that fit the moments, for an object turned by `degrees` [B, V].

    Height, slant and width are the Cholesky factor of RᵀΣR.
    """
    rotation = _rotation(degrees)
    turned = _product(ops.swapaxes(rotation, -1, -2), _product(covariance[:, None], rotation))
    tall, mixed, wide = turned[..., 0, 0], turned[..., 1, 0], turned[..., 1, 1]
    slant = mixed / tall
    height = _HEIGHT * ops.sqrt(tall)
    width = _WIDTH * ops.sqrt(wide - slant * mixed + _THINNEST**2 * tall)
    row, column = (ops.zeros_like(degrees) + centre[:, axis, None] for axis in (0, 1))
    return ops.stack([row, column, degrees, height, width, slant], axis=2)


def pose_matrices(poses: Tensor) -> Tensor:
    """The linear part of each pose: [..., 6] → [..., 2, 2]."""
    _, _, degrees, height, width, slant = ops.unstack(poses, axis=-1)
    shape = [ops.stack([height, ops.zeros_like(width)], -1), ops.stack([slant * height, width], -1)]
    return _product(_rotation(degrees), ops.stack(shape, -2))


def views_of(ink: Tensor, poses: Tensor, size: int) -> Tensor:
    """Looks at [B, H, W, C] through the poses [B, V, 6]: [B, V, S, S, C]."""
    # A large image is sampled about once a pixel and then averaged, or thin lines would be missed.
    _, height, width, channels = ops.shape(ink)
    longer = sides.larger(height, width)
    fineness = sides.where(longer > 2 * size, (longer + size - 1) // size, 1)
    side, count = size * fineness, poses.shape[1]
    places = pixel_places(side, side, ink.dtype)
    grid = (places + 0.5) / ops.cast(side, ink.dtype) - 0.5  # q [2, side²]
    points = _product(pose_matrices(poses), grid) + poses[..., :2, None]
    rows, columns = (ops.reshape(points[:, :, axis], [-1, count * side**2]) for axis in (0, 1))
    views = ops.reshape(sample(ink, rows, columns), [-1, fineness, size, fineness, channels])
    return ops.reshape(ops.mean(views, axis=[1, 3]), [-1, count, size, size, channels])


def put_back(views: Tensor, poses: Tensor, image_size: Sequence[int]) -> Tensor:
    """Draws the views [B, S, S, C] where their poses [B, 6] say: [B, H, W, C]."""
    size = views.shape[1]
    a, b, c, d = ops.split(ops.reshape(pose_matrices(poses), [-1, 4]), 4, axis=1)  # Each [B, 1]
    pixels = pixel_places(image_size[0], image_size[1], views.dtype)
    down, across = pixels[0] - poses[:, 0, None], pixels[1] - poses[:, 1, None]
    scale, middle = size / (a * d - b * c), (size - 1) / 2
    rows, columns = scale * (d * down - b * across), scale * (a * across - c * down)
    drawn = sample(views, rows + middle, columns + middle)
    return ops.reshape(drawn, [-1, *image_size, views.shape[3]])


@keras.saving.register_keras_serializable(package="capsules")
class Frame(keras.layers.Layer):
    """Removes the position, size, width and slant of one object on a plain ground.

    Moments cannot tell rotation from slant, so there is one view for each rotation to try.

    Args:
        size: S, the side of a view in pixels.
        degrees: The V anticlockwise rotations that the object may have.

    Input shape:
        [B, height, width, channels], in [0, 1].

    Output shape:
        (views [B, V, S, S, channels], poses [B, V, 6]). A view shows the object's difference
        from the ground, and a pose is (row, column, degrees, height, width, slant).
    """

    def __init__(self, size: int = 20, degrees: Sequence[float] = (0,), **kwargs: Any) -> None:
        # Half precision cannot address the pixels.
        super().__init__(**kwargs | {"autocast": False})
        self.size = checks.count("size", size)
        self.degrees = tuple(checks.number("degrees", angle, -360, 360) for angle in degrees)
        if not self.degrees:
            raise ValueError("degrees must hold at least one angle.")
        self.input_spec = keras.InputSpec(ndim=4)

    def call(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if images.shape[3] is None:
            raise ValueError(f"Frame needs a known number of channels; got {images.shape}.")
        images = widen(images)
        ink = to_ink(images, ground_of(images))
        centre, covariance = moments(ink)
        degrees = ops.zeros_like(centre[:, :1]) + constant(self.degrees, centre)
        poses = fit_poses(centre, covariance, degrees)
        return views_of(ink, poses, self.size), poses

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        views = (input_shape[0], len(self.degrees))
        return (*views, self.size, self.size, input_shape[3]), (*views, len(POSE_FIELDS))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"size": self.size, "degrees": self.degrees}
