"""The settings of the capsule transformer."""

import dataclasses

from capsules.hparams import CosineHParams, MaskedHParams


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerHParams(CosineHParams, MaskedHParams):
    """The settings of `TransformerCaps`. None of them depends on the size of the images."""

    learning_rate: float = 0.003
    decay_rate: float = 0.01
    decay_steps: int = 8000

    conv_channels: tuple[int, ...] = (16, 32)
    conv_strides: tuple[int, ...] = (2, 2, 1)  # The last is the primary capsules'.
    num_prime_capsules: int = 2
    num_prime_atoms: int = 16

    num_blocks: int = 3
    num_heads: int = 2
    centre: bool = True
    routing_type: str = dataclasses.field(
        default="attention", metadata={"choices": ("attention", "uniform", "pooling")}
    )

    canvas_size: int = dataclasses.field(default=24, metadata={"least": 2})
    decoder_units: tuple[int, ...] = (256, 512)
    balance_factor: float = 0.0005

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.conv_strides) != len(self.conv_channels) + 1:
            raise ValueError(
                "conv_strides needs an entry for each of conv_channels, and one more for the "
                "primary capsules."
            )
        if self.routing_type != "attention" and self.mask_type in ("weighted-routing", "routing"):
            raise ValueError(
                f"routing_type={self.routing_type} supports all capsules alike, so the mask could "
                "not rank them. Set mask_type=none."
            )
