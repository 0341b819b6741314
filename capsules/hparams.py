"""The settings that all models have, and the paper's, with upstream's names and defaults."""

import dataclasses
import types
import typing
from typing import Any

import keras

from capsules import checks
from capsules.layers import masks
from capsules.layers.losses import CLASS_LOSSES
from capsules.layers.sparsity import UPSTREAM_BAND, band_for, filled_band
from capsules.schedules import FlooredDecay

_CHOICES = {
    "padding": checks.PADDINGS,
    "implementation": checks.IMPLEMENTATIONS,
    "mask_type": masks.MASK_TYPES,
    "support_grouping": masks.SUPPORT_GROUPINGS,
    "routing_type": ("dynamic", "em"),
    "loss_type": tuple(CLASS_LOSSES),
}
_FRACTIONS = ("decay_rate", "ema_decay", "target_min_freq", "target_max_freq")


def _checked(field: dataclasses.Field, kind: Any, value: Any) -> Any:
    """A field's metadata may give its `choices`, or its `least` whole number."""
    name = field.name
    if isinstance(kind, types.UnionType):  # Its None leaves the choice to its class.
        if value is None:
            return None
        kind = kind.__args__[0]
    if kind is str:
        choices = field.metadata.get("choices") or _CHOICES.get(name)
        return checks.one_of(name, value, choices) if choices else str(value)
    if kind is int:
        return checks.count(name, value, field.metadata.get("least", 1))
    if kind is float:
        return (
            checks.number(name, value, 0, 1) if name in _FRACTIONS else checks.number(name, value)
        )
    if kind is bool:
        if value not in (True, False):
            raise ValueError(f"{name} must be true or false; got {value!r}.")
        return bool(value)
    sizes = value if isinstance(value, tuple | list) else [value]
    return tuple(checks.count(name, size) for size in sizes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HParams:
    """What every model has. `schedule` says how the first three make the learning rate."""

    learning_rate: float = 0.001
    decay_rate: float = 0.96
    decay_steps: int = 2000
    verbose: bool = False  # Asks a trainer for histograms of the weights.

    def __post_init__(self) -> None:
        kinds = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            value = _checked(field, kinds[field.name], getattr(self, field.name))
            object.__setattr__(self, field.name, value)
        if self.learning_rate == 0:
            raise ValueError("learning_rate must be above 0.")

    def keep_defaults(self, choice: str, *names: str) -> None:
        """Refuses a change to these settings, which `choice` leaves without effect."""
        for name in names:
            if getattr(self, name) != getattr(type(self), name):
                raise ValueError(f"{name} has no effect with {choice}. Leave one of them out.")

    def schedule(self) -> keras.optimizers.schedules.LearningRateSchedule:
        """Upstream's: learning_rate · decay_rate^(step / decay_steps)."""
        return FlooredDecay(self.learning_rate, self.decay_steps, self.decay_rate)

    def adam(self) -> keras.Optimizer:
        """With TensorFlow 1's ε, which is a tenth of Keras's."""
        return keras.optimizers.Adam(self.schedule(), epsilon=1e-8)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CosineHParams(HParams):
    """For a model whose schedule ends with its run."""

    def schedule(self) -> keras.optimizers.schedules.LearningRateSchedule:
        """Half a cosine, down to learning_rate · decay_rate at `decay_steps`."""
        return keras.optimizers.schedules.CosineDecay(
            self.learning_rate, self.decay_steps, self.decay_rate
        )

    def adam(self) -> keras.Optimizer:
        return keras.optimizers.Adam(self.schedule())


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskedHParams(HParams):
    """What every `MaskedAutoencoder` has. The defaults are the paper's."""

    num_latent_capsules: int = 16
    num_latent_atoms: int = 16

    mask_type: str = "weighted-routing"
    mask_gamma: float = 12.0
    boosting: bool = True
    boost_step: int = 50

    remake: bool = True
    unsupervised: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unsupervised and not self.remake:
            raise ValueError(
                "remake=false drops the decoder, which leaves an unsupervised model no loss. "
                "Keep it, or set unsupervised=false."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CapsuleHParams(MaskedHParams):
    """The settings of `SparseCaps`. The defaults are the paper's sparse model."""

    conv_channels: int = 256
    conv_kernel_size: int = 9
    padding: str = "valid"

    num_prime_capsules: int = 32
    num_prime_atoms: int = 8
    prime_kernel_size: int = 9
    prime_stride: int = 2

    num_latent_layers: int = 1
    routing_type: str = "dynamic"
    routing: int = 3
    leaky: bool = False

    support_grouping: str = "upstream"
    boost_factor: float = 0.1
    ema_decay: float = 0.99
    target_min_freq: float | None = None
    target_max_freq: float | None = None
    auto_band: bool | None = None

    decoder_units: tuple[int, ...] = (512, 1024)
    start_at_mean: bool = False
    loss_type: str = "margin"
    balance_factor: float = 0.005
    warmup_steps: int = dataclasses.field(default=0, metadata={"least": 0})

    implementation: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._fill_in_band()

    def schedule(self) -> keras.optimizers.schedules.LearningRateSchedule:
        """Upstream's, after any warm-up."""
        return FlooredDecay(
            self.learning_rate, self.decay_steps, self.decay_rate, warmup_steps=self.warmup_steps
        )

    def _fill_in_band(self) -> None:
        """The band suits the number of capsules, unless it is given or auto_band is false."""
        given = self.target_min_freq, self.target_max_freq
        suited = band_for(self.num_latent_capsules)
        # Format 1 stores upstream's band beside auto_band=true.
        if self.auto_band and given not in ((None, None), suited, UPSTREAM_BAND):
            raise ValueError(
                "target_max_freq or target_min_freq has no effect with auto_band=true. "
                "Leave one of them out."
            )
        usual = UPSTREAM_BAND if self.auto_band is False else suited
        low, high = suited if self.auto_band else filled_band(*given, usual)
        object.__setattr__(self, "target_min_freq", low)
        object.__setattr__(self, "target_max_freq", high)
