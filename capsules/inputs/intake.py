"""The way from an image's pixels, at any size and in any colours, to a model's input.

The commands, the library and the exported encoder all take it, so an image has one code.
A side may be a number or a tensor, since an export learns it only when it is called.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from capsules.inputs.ground import ground_of

Size = tuple[int, int]  # (H, W)

_DIGIT_SIZE = (28, 28)
_LARGEST_OWN_SIDE = 256
_RED, _BLUE = 0.299, 0.114  # Their shares of luma.
_INVISIBLE = 0.25  # Below this, a picture does not show on black.
_MOST_COLOURS = 4


@dataclasses.dataclass(frozen=True)
class Intake:
    """Channels, inversion, resizing, cropping and padding, in that order.

    Attributes:
        size: (H, W) after resizing.
        channels: How many channels the model takes.
        source_size: (H, W) of the training images as stored, or None if it varied.
        crop: (H, W) of the central window that is cut after resizing.
        pad: Pixels added on every side.
        invert: Whether light and dark are swapped.
        digits: Whether small images are padded instead of enlarged.
        any_size: Whether the model takes any size, and finds the ground at the border.
        keep_proportions: Whether resizing pads with the ground's colour, and does not stretch.
        backdrop: The grey on which transparent images are laid. With None, dark ink is laid on
            white and any other on black.
    """

    size: Size
    channels: int
    source_size: Size | None = None
    crop: Size | None = None
    pad: int = 0
    invert: bool = False
    digits: bool = False
    any_size: bool = False
    keep_proportions: bool = False
    backdrop: float | None = None

    def __post_init__(self) -> None:
        for name in ("size", "source_size", "crop"):  # JSON gives lists.
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(value))

    @property
    def input_size(self) -> Size:
        height, width = self.crop or self.size
        return height + 2 * self.pad, width + 2 * self.pad

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        """Floats [B, h, w, c] in [0, 1] → [B, H, W, channels]."""
        images = _with_channels(images, self.channels, self.backdrop)
        images = 1 - images if self.invert else images
        is_as_trained = _has_size(images, self.source_size)
        return _either(is_as_trained, images, self._as_in_training, self._from_other_size)

    def _as_in_training(self, images: tf.Tensor) -> tf.Tensor:
        images = (_resized_within if self.keep_proportions else _resized)(images, self.size)
        if self.crop:
            top, left = (self.size[0] - self.crop[0]) // 2, (self.size[1] - self.crop[1]) // 2
            images = images[:, top : top + self.crop[0], left : left + self.crop[1]]
        return self._padded(images)

    def _from_other_size(self, images: tf.Tensor) -> tf.Tensor:
        keeps_scale = _has_size(images, self.input_size)
        if self.source_size == self.size and self.crop is None:  # Training did not resize.
            if self.any_size:
                return _at_most(images, _LARGEST_OWN_SIDE)
            height, width = _sides(images)
            fits = (height <= self.input_size[0]) & (width <= self.input_size[1])
            keeps_scale |= fits & (self.digits | _has_size(images, _DIGIT_SIZE))
        return _either(keeps_scale, images, self._padded, self._as_in_training)

    def _padded(self, images: tf.Tensor) -> tf.Tensor:
        # Digits were trained on with a margin like their ground. Black would hide any other.
        ground = ground_of(images) if self.any_size and self.digits else 0
        return _centred(images, self.input_size, ground)


def _centred(images: tf.Tensor, size: Size, ground: Any) -> tf.Tensor:
    """An odd pixel goes to the bottom and the right."""
    spare = [whole - side for whole, side in zip(size, _sides(images), strict=True)]
    margins = [[0, 0], *([each // 2, each - each // 2] for each in spare), [0, 0]]
    padded = tf.pad(images - ground, margins) + ground
    return tf.ensure_shape(padded, [None, *size, images.shape[3]])


def _either(condition: Any, images: tf.Tensor, then: Callable, otherwise: Callable) -> tf.Tensor:
    if isinstance(condition, bool):
        return then(images) if condition else otherwise(images)
    return tf.cond(condition, lambda: then(images), lambda: otherwise(images))


def _sides(images: tf.Tensor) -> tuple[Any, Any]:
    return keras.ops.shape(images)[1:3]


def _has_size(images: tf.Tensor, size: Size | None) -> Any:
    height, width = _sides(images)
    return size is not None and (height == size[0]) & (width == size[1])


def _resized(images: tf.Tensor, size: Any) -> tf.Tensor:
    def resample(images: tf.Tensor) -> tf.Tensor:
        resized = tf.image.resize(images, size, antialias=True)
        return tf.cast(tf.clip_by_value(resized, 0, 1), images.dtype)

    return _either(_has_size(images, size), images, tf.identity, resample)


def _resized_within(images: tf.Tensor, size: Size) -> tf.Tensor:
    """In proportion, with each image's ground around it."""
    sides = tf.cast(_sides(images), tf.int64)
    longer = tf.reduce_max(sides * size[::-1])
    fitted = tf.maximum((sides * size[0] * size[1] + longer // 2) // longer, 1)
    resized = tf.image.resize(images, tf.cast(fitted, tf.int32), antialias=True)
    resized = tf.cast(resized, images.dtype)
    return tf.clip_by_value(_centred(resized, size, ground_of(resized)), 0, 1)


def _at_most(images: tf.Tensor, largest: int) -> tf.Tensor:
    """Shrinks what is larger, in proportion."""
    height, width = _sides(images)

    def shrunk(images: tf.Tensor) -> tf.Tensor:
        sides = tf.cast([height, width], tf.float64)
        sides = tf.maximum(tf.round(sides * largest / tf.reduce_max(sides)), 1)
        return tf.cast(
            tf.image.resize(images, tf.cast(sides, "int32"), antialias=True), images.dtype
        )

    return _either((height > largest) | (width > largest), images, shrunk, tf.identity)


def _with_channels(images: tf.Tensor, wanted: int, backdrop: float | None = None) -> tf.Tensor:
    """Converts between grey, stereo pairs, RGB and RGBA, by way of grey where nothing is closer."""
    present = images.shape[3]
    known = {1, wanted, *(range(1, _MOST_COLOURS + 1) if wanted <= _MOST_COLOURS else ())}
    rule = f"This model takes images of {' or '.join(map(str, sorted(known)))} channel(s)"
    if present is None:
        count = tf.shape(images)[3]
        tf.debugging.Assert(tf.reduce_any(count == sorted(known)), [rule])
        cases = [
            (
                count == n,
                lambda n=n: _with_channels(
                    tf.ensure_shape(images, [*[None] * 3, n]), wanted, backdrop
                ),
            )
            for n in sorted(known)
        ]
        return tf.case(cases)
    if present not in known:
        raise ValueError(f"{rule}, last in [N, height, width, channels]; got {present}.")
    if present == wanted:
        return images
    if present == 1:
        return tf.tile(images, [1, 1, 1, wanted])
    if present == 2:
        return _with_channels(tf.reduce_mean(images, axis=3, keepdims=True), wanted)
    if present == 4:
        alpha = images[..., 3:]
        on_black = images[..., :3] * alpha
        is_dark = tf.reduce_max(on_black, axis=[1, 2, 3], keepdims=True) < _INVISIBLE
        ground = tf.cast(is_dark if backdrop is None else backdrop, images.dtype)
        return _with_channels(on_black + ground * (1 - alpha), wanted)
    if wanted == 4:
        return tf.concat([images, tf.ones_like(images[..., :1])], axis=3)
    red, green, blue = tf.split(images, 3, axis=3)
    return _with_channels(green + _RED * (red - green) + _BLUE * (blue - green), wanted)
