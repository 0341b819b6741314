"""The settings of Efficient-CapsNet."""

import dataclasses

import keras

from capsules.hparams import HParams
from capsules.schedules import DecayToATenth

# The authors' networks for their other two sets, where they differ from that for MNIST.
MULTIMNIST = {"conv_strides": (1, 1, 2, 2), "prime_kernel_size": 5}
SMALLNORB = {
    "conv_kernel_sizes": (7, 3, 3, 3),
    "conv_strides": (2, 1, 1, 2),
    "leak": 0.3,
    "norm": "instance",
    "standardize": True,
}


def _choice(*choices: str) -> str:
    return dataclasses.field(default=choices[0], metadata={"choices": choices})


@dataclasses.dataclass(frozen=True, kw_only=True)
class EfficientHParams(HParams):
    """The defaults are the authors' network and schedule for MNIST, without their augmentation."""

    learning_rate: float = 0.0005
    decay: str = _choice("stairs", "cosine")
    decay_rate: float = 0.97
    decay_steps: int = 3750  # An epoch of MNIST, in batches of 16.

    num_classes: int = 10
    standardize: bool = False
    conv_channels: tuple[int, ...] = (32, 64, 64, 128)
    conv_kernel_sizes: tuple[int, ...] = (5, 3, 3, 3)
    conv_strides: tuple[int, ...] = (1, 1, 1, 2)
    leak: float = 0.0
    norm: str = _choice("batch", "instance")
    prime_kernel_size: int | None = None
    num_prime_atoms: int = 8
    num_latent_atoms: int = 16

    remake: bool = True
    decoder_units: tuple[int, ...] = (512, 1024)
    balance_factor: float = 0.392
    augment: str = _choice("none", "digits", "objects", "light")

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = {len(self.conv_channels), len(self.conv_kernel_sizes), len(self.conv_strides)}
        if len(counts) > 1 or 0 in counts:
            raise ValueError(
                "conv_channels, conv_kernel_sizes and conv_strides each need an entry for every "
                "convolution, and there must be one at least."
            )
        if self.conv_channels[-1] % self.num_prime_atoms:
            raise ValueError("num_prime_atoms must divide the last of conv_channels.")

    def schedule(self) -> keras.optimizers.schedules.LearningRateSchedule:
        """The authors' stairs, a step down every `decay_steps`, or a cosine that ends there."""
        settings = self.learning_rate, self.decay_steps, self.decay_rate
        if self.decay == "cosine":
            return keras.optimizers.schedules.CosineDecay(*settings)
        return DecayToATenth(*settings, staircase=True)

    def adam(self) -> keras.Optimizer:
        return keras.optimizers.Adam(self.schedule())
