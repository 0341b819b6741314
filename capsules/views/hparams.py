"""The settings of `ViewCaps`."""

import dataclasses

import keras

from capsules import checks
from capsules.hparams import CosineHParams
from capsules.views.augment import Distortions

_WARM_UP = 0.3  # Of the run.


def _choice(default: str, *others: str) -> str:
    return dataclasses.field(default=default, metadata={"choices": (default, *others)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViewHParams(CosineHParams):
    """docs/views.md explains each."""

    learning_rate: float = 0.002
    decay_rate: float = 0.01
    decay_steps: int = 300
    weight_decay: float = 0.05

    stem: str = _choice("resnet18", "scratch")
    stem_dir: str | None = None
    conv_channels: tuple[int, ...] = (24, 48, 48, 96, 96)
    side: int | None = None

    orientation: str = _choice("upright", "any")
    elastic: float = 0.0
    shear: float = 0.0
    patch: float = 0.0
    bank_images: int = 10_000
    neighbours: int = dataclasses.field(default=10, metadata={"least": 0})

    head: str = _choice("capsules", "mlp")
    dropout: float = 0.2
    num_prime_atoms: int = 128
    num_latent_capsules: int = 16
    num_latent_atoms: int = 16
    routing: int = 2
    temperature: float = 0.3

    mask_type: str = _choice("weighted-routing", "none")
    mask_gamma: float = 36.0
    cluster_weight: float = 0.15
    boosting: bool = True
    boost_step: int = 5
    boost_factor: float = 0.05
    ema_decay: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.side is None:
            object.__setattr__(self, "side", 96 if self.is_frozen else 32)
        checks.number("dropout", self.dropout, 0, 0.95)
        checks.number("patch", self.patch, 0, 1)
        checks.number("temperature", self.temperature, 0.001)
        if self.is_frozen and self.square_side % 32:
            raise ValueError(f"side must be a multiple of 32 for ResNet-18; got {self.side}.")
        if self.stem_dir and not self.is_frozen:
            raise ValueError("stem_dir has no effect with stem=scratch. Leave one of them out.")
        if self.is_frozen and self.conv_channels != type(self).conv_channels:
            raise ValueError("conv_channels has no effect unless stem=scratch.")
        if self.is_masked and self.routing == 1:
            raise ValueError(
                "With routing=1 all capsules have the same support, so none can own an image. "
                "Raise it, or set mask_type=none."
            )

    @property
    def square_side(self) -> int:
        assert self.side is not None
        return self.side

    @property
    def distortions(self) -> Distortions:
        return Distortions(self.elastic, self.shear, self.patch)

    @property
    def is_frozen(self) -> bool:
        return self.stem == "resnet18"

    @property
    def is_masked(self) -> bool:
        return self.head == "capsules" and self.mask_type != "none"

    def schedule(self) -> keras.optimizers.schedules.LearningRateSchedule:
        """Up to learning_rate, and then half a cosine down."""
        rising = int(_WARM_UP * self.decay_steps)
        return keras.optimizers.schedules.CosineDecay(
            self.learning_rate * self.decay_rate,
            self.decay_steps - rising,
            self.decay_rate,
            warmup_target=self.learning_rate,
            warmup_steps=rising,
        )

    def adam(self) -> keras.Optimizer:
        return keras.optimizers.AdamW(self.schedule(), self.weight_decay)
