"""The way from an image's pixels, at any size and in any colours, to a model's input.

The commands, the library and the exported encoder all take it, so an image has one code.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras import ops

from capsules.backend import Tensor, require
from capsules.inputs import sides
from capsules.inputs.ground import ground_of
from capsules.layers.tunable import tunable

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

    @classmethod
    def like(cls, preprocessing: Any, **settings: Any) -> "Intake":
        """The one that prepares images as a `data.Preprocessing` does outside training."""
        own = {field.name for field in dataclasses.fields(cls)}
        return cls(**{k: v for k, v in vars(preprocessing).items() if k in own} | settings)

    @property
    def input_size(self) -> Size:
        height, width = self.crop or self.size
        return height + 2 * self.pad, width + 2 * self.pad

    def __call__(self, images: Tensor) -> Tensor:
        """Floats [B, h, w, c] in [0, 1] → [B, H, W, channels]."""
        images = _with_channels(images, self.channels, self.backdrop)
        images = 1 - images if self.invert else images
        is_as_trained = _has_size(images, self.source_size)
        return _either(is_as_trained, images, self._as_in_training, self._from_other_size)

    def _as_in_training(self, images: Tensor) -> Tensor:
        images = (_resized_within if self.keep_proportions else _resized)(images, self.size)
        if self.crop:
            top, left = (self.size[0] - self.crop[0]) // 2, (self.size[1] - self.crop[1]) // 2
            images = images[:, top : top + self.crop[0], left : left + self.crop[1]]
        return self._padded(images)

    def _from_other_size(self, images: Tensor) -> Tensor:
        keeps_scale = _has_size(images, self.input_size)
        if self.source_size == self.size and self.crop is None:  # Training did not resize.
            if self.any_size:
                return _at_most(images, _LARGEST_OWN_SIDE)
            height, width = _sides(images)
            fits = (height <= self.input_size[0]) & (width <= self.input_size[1])
            keeps_scale |= fits & (self.digits | _has_size(images, _DIGIT_SIZE))
        return _either(keeps_scale, images, self._padded, self._as_in_training)

    def _padded(self, images: Tensor) -> Tensor:
        # Digits were trained on with a margin like their ground. Black would hide any other.
        ground = ground_of(images) if self.any_size and self.digits else 0
        return _centred(images, self.input_size, ground)


def _centred(images: Tensor, size: Size, ground: Any) -> Tensor:
    """An odd pixel goes to the bottom and the right."""
    spare = [whole - side for whole, side in zip(size, _sides(images), strict=True)]
    margins = [[0, 0], *([each // 2, each - each // 2] for each in spare), [0, 0]]
    padded = ops.pad(images - ground, margins) + ground
    return ops.reshape(padded, [-1, *size, images.shape[3]])  # A graph then knows the size.


def _either(condition: Any, images: Tensor, then: Callable, otherwise: Callable) -> Tensor:
    if isinstance(condition, bool):
        return then(images) if condition else otherwise(images)
    return ops.cond(condition, lambda: then(images), lambda: otherwise(images))


def _sides(images: Tensor) -> tuple[Any, Any]:
    return ops.shape(images)[1:3]


def _has_size(images: Tensor, size: Size | None) -> Any:
    height, width = _sides(images)
    return size is not None and (height == size[0]) & (width == size[1])


@tunable
def resampled(images: Tensor, size: Any) -> Tensor:
    resized = ops.image.resize(images, size, antialias=True, data_format="channels_last")
    return ops.cast(resized, images.dtype)


def _resized(images: Tensor, size: Size) -> Tensor:
    def resample(images: Tensor) -> Tensor:
        return ops.clip(resampled(images, size), 0, 1)

    return _either(_has_size(images, size), images, _as_it_is, resample)


def _as_it_is(images: Tensor) -> Tensor:
    return images


def _resized_within(images: Tensor, size: Size) -> Tensor:
    """In proportion, with each image's ground around it."""
    height, width = (sides.cast(side, "int64") for side in _sides(images))
    longer = sides.larger(height * size[1], width * size[0])
    fitted = ((side * size[0] * size[1] + longer // 2) // longer for side in (height, width))
    resized = resampled(images, [sides.cast(sides.larger(side, 1), "int32") for side in fitted])
    return ops.clip(_centred(resized, size, ground_of(resized)), 0, 1)


def _at_most(images: Tensor, largest: int) -> Tensor:
    """Shrinks what is larger, in proportion."""
    longer = sides.larger(*_sides(images))

    def shrunk(images: Tensor) -> Tensor:
        fitted = (sides.rounded_ratio(side * largest, longer) for side in _sides(images))
        return resampled(images, [sides.larger(side, 1) for side in fitted])

    return _either(longer > largest, images, shrunk, _as_it_is)


def _with_channels(images: Tensor, wanted: int, backdrop: float | None = None) -> Tensor:
    """Converts between grey, stereo pairs, RGB and RGBA, by way of grey where nothing is closer."""
    present = images.shape[3]
    known = {1, wanted, *(range(1, _MOST_COLOURS + 1) if wanted <= _MOST_COLOURS else ())}
    rule = f"This model takes images of {' or '.join(map(str, sorted(known)))} channel(s)"
    if present is None:
        *others, count = ops.shape(images)
        require(ops.any(ops.equal(count, sorted(known))), rule)

        def converted(n: int, *rest: int) -> Tensor:
            def as_n() -> Tensor:
                return _with_channels(ops.reshape(images, [*others, n]), wanted, backdrop)

            return ops.cond(count == n, as_n, lambda: converted(*rest)) if rest else as_n()

        return converted(*sorted(known))
    if present not in known:
        raise ValueError(f"{rule}, last in [N, height, width, channels]; got {present}.")
    if present == wanted:
        return images
    if present == 1:
        return ops.tile(images, [1, 1, 1, wanted])
    if present == 2:
        return _with_channels(ops.mean(images, axis=3, keepdims=True), wanted)
    if present == 4:
        alpha = images[..., 3:]
        on_black = images[..., :3] * alpha
        is_dark = ops.max(on_black, axis=[1, 2, 3], keepdims=True) < _INVISIBLE
        ground = ops.cast(is_dark if backdrop is None else backdrop, images.dtype)
        return _with_channels(on_black + ground * (1 - alpha), wanted)
    if wanted == 4:
        return ops.concatenate([images, ops.ones_like(images[..., :1])], axis=3)
    red, green, blue = ops.split(images, 3, axis=3)
    return _with_channels(green + _RED * (red - green) + _BLUE * (blue - green), wanted)
