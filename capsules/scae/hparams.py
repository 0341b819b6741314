"""The settings of the stacked capsule autoencoder."""

import dataclasses

import keras

from capsules.hparams import CosineHParams
from capsules.scae.sets import SET_MASKS

_ONLY_FOR = {
    "whole": ("num_deformations", "sharpness", "presence_weight"),
    "parts": (
        *("object_features", "num_clusters", "active_objects", "deformation_weight"),
        *("prior_within_weight", "prior_between_weight"),
        *("posterior_within_weight", "posterior_between_weight"),
    ),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class StackedHParams(CosineHParams):
    """The settings of `StackedCaps`. The defaults are ours, and the `paper` preset the authors'."""

    learning_rate: float = 0.002
    decay_rate: float = 0.03
    decay_steps: int = 16_000
    warmup_steps: int = dataclasses.field(default=200, metadata={"least": 0})

    conv_channels: tuple[int, ...] = (32, 48, 48, 48)
    conv_strides: tuple[int, ...] = (2, 2, 1, 1)
    num_parts: int = 24
    part_features: int = 16
    template_size: int = dataclasses.field(default=11, metadata={"least": 2})
    template_gain: float = 4.0
    sampled_pixels: int = dataclasses.field(default=64, metadata={"least": 0})
    image_weight: float = 5.0
    noise: float = 2.0

    set_width: int = 32
    set_blocks: int = dataclasses.field(default=1, metadata={"least": 0})
    summary_width: int = 32
    presence_mask: str = dataclasses.field(default="soft", metadata={"choices": SET_MASKS})

    num_objects: int = 64
    object_units: int = 64
    likelihood: str = dataclasses.field(default="whole", metadata={"choices": tuple(_ONLY_FOR)})

    num_deformations: int = dataclasses.field(default=5, metadata={"least": 0})
    sharpness: float = 0.18
    presence_weight: float = 10.0

    object_features: int = 32
    num_clusters: int = 10
    active_objects: float | None = None
    deformation_weight: float = 10.0
    prior_within_weight: float = 2.0
    prior_between_weight: float = 0.35
    posterior_within_weight: float = 0.7
    posterior_between_weight: float = 0.2

    implementation: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.conv_strides) != len(self.conv_channels):
            raise ValueError("conv_strides needs an entry for each of conv_channels.")
        for likelihood in _ONLY_FOR.keys() - {self.likelihood}:
            self.keep_defaults(f"likelihood={self.likelihood}", *_ONLY_FOR[likelihood])
        if self.template_gain < 0.001:
            raise ValueError(f"template_gain must be at least 0.001; got {self.template_gain}.")

    @property
    def target_presence(self) -> float:
        """τ."""
        usual = self.num_objects / self.num_clusters
        return usual if self.active_objects is None else self.active_objects

    def schedule(self) -> keras.optimizers.schedules.LearningRateSchedule:
        """A straight rise, and then half a cosine."""
        rise = min(self.warmup_steps, self.decay_steps // 2)
        if not rise:
            return super().schedule()
        rate = self.learning_rate
        return keras.optimizers.schedules.CosineDecay(
            rate / rise, self.decay_steps - rise, self.decay_rate, "rise", rate, rise
        )

    def adam(self) -> keras.Optimizer:
        return keras.optimizers.Adam(self.schedule(), beta_2=0.99)
