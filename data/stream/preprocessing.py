"""How a run turns a source's images into what its model sees."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from data import limits, pixels
from data.errors import DataError
from data.pixels import Size
from data.source import Family, Source
from data.split import Shape, Split

_DIGIT_SIZE = (28, 28)
_MNIST_MARGIN = 6
_MAX_BRIGHTNESS = 63 / 255
_CONTRAST_RANGE = (0.2, 1.8)
# Uniform numbers for each image: shift (2), crop (2), flip, brightness, contrast.
AUGMENT_NOISE = 7


class _CropRecipe(NamedTuple):
    resized: int
    cropped: int
    flip: bool


_CROP_RECIPES = {
    Family.CIFAR10: _CropRecipe(resized=32, cropped=24, flip=True),
    Family.SMALLNORB: _CropRecipe(resized=48, cropped=32, flip=False),
}


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Channels, inversion, resizing, cropping and padding, in that order, and augmentation.

    Run folders store these fields, so a new one needs a default that keeps the old behaviour.

    Attributes:
        size: (H, W) after resizing.
        channels: How many channels the model takes.
        source_size: (H, W) of the training images as stored, or None if it varied.
        crop: (H, W) of the window cut after resizing: random in training, else central.
        pad: Black pixels added on every side.
        shift: The largest shift in training, in whole pixels on each axis.
        invert: Whether light and dark are swapped.
        flip: Whether training mirrors half of the images.
        jitter: Whether training varies brightness and contrast.
        digits: Whether the model is one of digits, for which small images are padded
            instead of enlarged.
        keep_proportions: Whether resizing pads with the ground's colour, and does not stretch.
    """

    size: Size
    channels: int
    source_size: Size | None = None
    crop: Size | None = None
    pad: int = 0
    shift: int = 0
    invert: bool = False
    flip: bool = False
    jitter: bool = False
    digits: bool = False
    keep_proportions: bool = False

    def __post_init__(self) -> None:
        for flag, value in (("--pad", self.pad), ("--shift", self.shift)):
            if value < 0:
                raise DataError(f"{flag} is {value}. Use 0 or more.")
        height, width, _ = self.input_shape
        if min(*self.size, *(self.crop or self.size), self.channels) < 1:
            raise DataError("--image_size must be at least 1 pixel each way.")
        if max(height, width) > limits.MAX_INPUT_SIDE:
            raise DataError(
                f"The model would see images of {height}×{width} pixels, and the limit is "
                f"{limits.MAX_INPUT_SIDE} a side. Shrink them, with --image_size=64 for example"
                + (", or lower --pad." if self.pad else ".")
            )
        if self.shift >= min(height, width):
            raise DataError(
                f"--shift={self.shift} can move a {height}×{width} image out of the frame. "
                "Lower --shift or raise --pad."
            )

    @classmethod
    def for_source(
        cls,
        source: Source,
        *,
        image_size: Size | None = None,
        pad: int | None = None,
        shift: int | None = None,
        invert: bool = False,
        keep_proportions: bool | None = None,
    ) -> "Preprocessing":
        """The source's usual preprocessing. The model sees `image_size` plus the padding.

        Proportions are kept by default if the images differ in size.
        """
        height, width, channels = source.train.image_shape
        size = (height, width) if image_size is None else _size(image_size)
        crop = None
        if recipe := _CROP_RECIPES.get(source.family):
            crop = (recipe.cropped, recipe.cropped) if image_size is None else size
            size = _size([round(side * recipe.resized / recipe.cropped) for side in crop])
        stored_size = source.trained_on.stored_size
        margin = _MNIST_MARGIN if source.family is Family.MNIST else 0
        pad = margin if pad is None else pad
        return cls(
            size=size,
            channels=channels,
            source_size=stored_size,
            crop=crop,
            pad=pad,
            # A digit has about two blank pixels around it, and should stay in the frame.
            shift=min(margin, pad + 2) if shift is None else shift,
            invert=invert,
            flip=recipe is not None and recipe.flip,
            jitter=recipe is not None,
            digits=source.family in (Family.MNIST, Family.MNIST_RECORDS, Family.DIGITS),
            keep_proportions=stored_size is None if keep_proportions is None else keep_proportions,
        )

    @classmethod
    def for_shape(cls, input_shape: Sequence[int]) -> "Preprocessing":
        """For a model of which only (H, W, C) is known. A grey one is taken to be of digits."""
        height, width, channels = map(int, input_shape)
        size = (height, width)
        return cls(size=size, channels=channels, source_size=size, digits=channels == 1)

    def to_dict(self) -> dict[str, Any]:
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in dataclasses.asdict(self).items()
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Preprocessing":
        if unknown := sorted(set(values) - {field.name for field in dataclasses.fields(cls)}):
            raise DataError(
                f"The run's preprocessing has settings that this version does not know "
                f"({', '.join(unknown)}). Upgrade sparsecaps."
            )
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in values.items()
        }
        try:
            return cls(**fields)
        except TypeError as error:
            raise DataError(
                f"The run's preprocessing settings are damaged ({error}). Restore them from a copy."
            ) from error

    @property
    def input_shape(self) -> Shape:
        """(H, W, C) that the model sees."""
        height, width = self.crop or self.size
        return (height + 2 * self.pad, width + 2 * self.pad, self.channels)

    def apply(self, split: Split) -> Split:
        """The view for evaluation of a split from any source: never shifted, never jittered."""
        pixels.check_convertible(split.image_shape[2], self.channels)
        return split.mapped(self._fit, self.to_dict())

    def hints(self, split: Split) -> list[str]:
        """Advice on settings that look wrong for these images."""
        if not len(split):
            return []
        sample = np.unique(np.linspace(0, len(split) - 1, 32).astype(np.int64))
        thumbnails = split.previewed(_DIGIT_SIZE[0])._read_fitted(
            sample, lambda images: pixels.resize(images, _DIGIT_SIZE).mean(axis=3)
        )  # [n, 28, 28]
        if self.invert:
            thumbnails = 1 - thumbnails
        if self.jitter or np.mean(_is_ink_on_light_ground(thumbnails)) < 0.75:
            return []
        if self.invert:
            return [
                "With --invert these images become dark ink on a light ground. "
                "Capsules do best with light ink on black: try without it."
            ]
        return [
            "These images look like dark ink on a light ground. "
            "Capsules do best with light ink on black: try --invert."
        ]

    def _fit(self, images: np.ndarray) -> np.ndarray:
        """Brings images of any one size to `input_shape`."""
        if self._keeps_scale(_size(images.shape[1:3])):
            return pixels.pad_to(self._recolour(images), self.input_shape[:2])
        images = self._resize(images)
        if self.crop:
            top, left = (self.size[0] - self.crop[0]) // 2, (self.size[1] - self.crop[1]) // 2
            images = images[:, top : top + self.crop[0], left : left + self.crop[1]]
        return pixels.pad_to(images, self.input_shape[:2])

    def _keeps_scale(self, size: Size) -> bool:
        """Whether images of this size are only padded, if that, on their way to the model."""
        if size == self.source_size:
            return False  # Treated as in training, even if they happen to have the input's size.
        height, width, _ = self.input_shape
        if size == (height, width):
            return True
        trained_at_own_scale = self.source_size == self.size and self.crop is None
        fits = size[0] <= height and size[1] <= width
        return trained_at_own_scale and fits and (self.digits or size == _DIGIT_SIZE)

    def _recolour(self, images: np.ndarray) -> np.ndarray:
        images = pixels.convert_channels(images, self.channels)
        return 1 - images if self.invert else images

    def _resize(self, images: np.ndarray) -> np.ndarray:
        resize = pixels.resize_within if self.keep_proportions else pixels.resize
        return resize(self._recolour(images), self.size)

    def _prepare(self, images: np.ndarray) -> np.ndarray:
        """The part of the training view that is the same every time."""
        return self._resize(images) if self.crop else self._fit(images)

    def _augment(self, images: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The random part of the training view, from uniform `noise` [n, AUGMENT_NOISE]."""
        if self.crop:
            slack = np.subtract(self.size, self.crop)
            images = pixels.crop(images, pixels.whole_numbers(noise[:, 2:4], 0, slack), self.crop)
        flip, brightness, contrast = noise.T[4:, :, None, None, None].astype(np.float32)
        if self.flip:
            images = np.where(flip < 0.5, images[:, :, ::-1], images)
        if self.jitter:
            low, high = _CONTRAST_RANGE
            mean = images.mean(axis=(1, 2), keepdims=True)
            images = (images - mean) * (low + (high - low) * contrast) + mean
            images = np.clip(images + (2 * brightness - 1) * _MAX_BRIGHTNESS, 0, 1)
        images = pixels.pad_to(images, self.input_shape[:2])
        if self.shift:
            offsets = pixels.whole_numbers(noise[:, :2], -self.shift, self.shift)
            images = pixels.shift(images, offsets)
        return images


def _size(sides: Sequence[int]) -> Size:
    height, width = sides
    return (int(height), int(width))


def _is_ink_on_light_ground(images: np.ndarray) -> np.ndarray:
    """For grey images [n, H, W]: an even, light border around something clearly darker."""
    border = np.concatenate([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]], 1)
    ground = np.median(border, axis=1)
    even = np.mean(np.abs(border - ground[:, None]) < 0.15, axis=1) > 0.6
    return even & (ground > 0.6) & (images.min(axis=(1, 2)) < ground - 0.15)
