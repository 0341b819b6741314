"""The settings of `GroupCapsNet`."""

import dataclasses
import math
from collections.abc import Sequence

from capsules.group.convolution import KERNEL_FORMS
from capsules.group.routing import WEIGHTINGS
from capsules.hparams import CosineHParams

DIGIT_SIDE = 32  # Holds a digit of MNIST around its centre of mass, however it is warped.


def _choice(default: str, choices: tuple[str, ...]) -> str:
    return dataclasses.field(default=default, metadata={"choices": choices})


def _from_zero(default: int) -> int:
    return dataclasses.field(default=default, metadata={"least": 0})


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroupHParams(CosineHParams):
    """`docs/group.md` explains each."""

    learning_rate: float = 0.01
    decay_rate: float = 0.003
    decay_steps: int = 8000

    num_classes: int = 10
    window: int = _from_zero(0)
    centre: bool = True
    window_jitter: float = 0.0
    five_views: bool = False
    smoothing: int = _from_zero(1)
    edge_floor: float = 0.3

    capsule_types: tuple[int, ...] = (4, 8, 8)
    angle_units: int = 16
    nonlinear_angles: bool = True
    routing: int = _from_zero(1)
    weighting: str = _choice("linear", WEIGHTINGS)

    conv_channels: tuple[int, ...] = (16, 16, 32, 80)
    kernel_form: str = _choice("harmonic", KERNEL_FORMS)
    conv_kernel_size: int = 5
    hidden_units: int = 128

    parts: str = _choice("whole", ("whole", "capsules", "convolution"))
    head: str = _choice("logits", ("logits", "activations"))
    remake: bool = True
    decoder_units: tuple[int, ...] = (128,)
    balance_factor: float = 0.02

    implementation: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.conv_channels) != len(self.capsule_types) + 1:
            raise ValueError(
                "conv_channels needs one entry for each stage, and capsule_types one fewer, "
                f"since the last stage's are the classes; got {self.conv_channels} and "
                f"{self.capsule_types}."
            )
        for channels, types in zip(self.conv_channels[1:], self.capsule_types, strict=True):
            if self.parts == "whole" and channels % types:
                raise ValueError(
                    f"A stage's conv_channels ({channels}) must be a multiple of the "
                    f"capsule_types that enter it ({types})."
                )
        if self.window % self.stride:
            raise ValueError(
                f"window ({self.window}) must be a multiple of {self.stride}, so that every "
                "grid that is halved is even."
            )
        if self.parts == "convolution" and self.head == "activations":
            raise ValueError("parts=convolution has no capsules, so it needs head=logits.")
        if self.conv_kernel_size < 3 or self.conv_kernel_size % 2 == 0:
            raise ValueError(
                f"conv_kernel_size must be an odd number from 3; got {self.conv_kernel_size}."
            )
        if self.implementation == "tuned" and self.weighting != "linear":
            raise ValueError("implementation=tuned needs weighting=linear. Use auto.")

    @property
    def stride(self) -> int:
        """The side, in pixels, of a cell of the last grid."""
        return 2 ** len(self.capsule_types)

    def window_around(self, side: int) -> int:
        """The smallest window that holds a square of this side."""
        return math.ceil(side / self.stride) * self.stride

    def as_format_1_meant(self, image_shape: Sequence[int]) -> "GroupHParams":
        """Files of format 1 store no window for grey 40×40 images, and mean that of a digit."""
        if self.window or tuple(image_shape) not in ((40, 40), (40, 40, 1)):
            return self
        return dataclasses.replace(self, window=self.window_around(DIGIT_SIDE))
