"""The plain ground that an object lies on, and the object's ink."""

from keras import ops

from capsules.backend import Tensor


def border_quartile(images: Tensor, quarters: int) -> Tensor:
    """Of the pixels around the edge of [B, H, W, C], as [B, 1, 1, C]."""
    sides = [images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]]
    border = ops.transpose(ops.concatenate(sides, axis=1), [0, 2, 1])  # [B, C, pixels]
    last = ops.shape(border)[2] - 1
    return ops.sort(border)[:, :, last * quarters // 4][:, None, None]


def ground_of(images: Tensor) -> Tensor:
    """The colour [B, 1, 1, C] of the plain ground: the median of the border."""
    return border_quartile(images, 2)


def _ink_direction(ground: Tensor) -> Tensor:
    is_light = ops.mean(ground, axis=3, keepdims=True) > 0.5
    return 1 - 2 * ops.cast(is_light, ground.dtype)


def to_ink(images: Tensor, ground: Tensor) -> Tensor:
    """The difference from the ground, which is positive for light on dark and dark on light."""
    return _ink_direction(ground) * (images - ground)


def from_ink(ink: Tensor, ground: Tensor) -> Tensor:
    return ops.clip(ground + _ink_direction(ground) * ink, 0, 1)
