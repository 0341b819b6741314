"""What a study is, and those that come with the package."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from experiments.cli.errors import UserError
from experiments.families.family import Settings
from experiments.research.variants import Variant, axes_of, points_of, spelled

# The built-in studies are of the paper's method, so they undo what makes the tiny preset quick.
_FAITHFUL_TINY = {
    "prime_stride": 2,
    "decoder_units": (64, 128),
    "learning_rate": 0.001,
    "start_at_mean": False,
    "mask_gamma": 12,
}
# They leave out these values, which every preset has, and so share their baselines' runs.
_USUAL = {"num_latent_layers": 1, "num_latent_capsules": 16}


@dataclasses.dataclass(frozen=True)
class Study:
    """Variants to set side by side.

    Attributes:
        axes: The values of each setting, if the variants are all their combinations.
        layer_columns: The measures of the routed layers that its table shows.
        tiny_hparams: What it changes in the tiny preset, for every variant.
    """

    name: str
    variants: Sequence[Variant]
    axes: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    layer_columns: Sequence[str] = ("Routing entropy", "Dead")
    tiny_hparams: Settings = dataclasses.field(default_factory=dict)


def sweep(lists: Sequence[str], fixed: Settings) -> Study:
    """The study that `--vary` asks for. Every variant also has the `fixed` settings."""
    axes = axes_of(lists)
    if both := next((name for name in axes if name in fixed), None):
        raise UserError(f"{both} is both varied and given one value. Keep only its --vary.")
    variants = [
        Variant(
            ", ".join(f"{name}={spelled(value)}" for name, value in point.items()),
            dict(sorted((fixed | point).items())),  # The flags' order does not name other runs.
        )
        for point in points_of(axes)
    ]
    return Study("-".join(sorted(axes)), variants, axes)


def _vary(*lists: str, name: str) -> list[Variant]:
    """As `--vary` does, with a name for each line."""
    return [
        Variant(
            name.format(**point),
            {key: value for key, value in point.items() if _USUAL.get(key) != value},
        )
        for point in points_of(axes_of(lists))
    ]


def _band(capsules: int) -> list[Variant]:
    size = f"num_latent_capsules={capsules}"
    dense = _vary(size, "mode=dense", name=f"{capsules}, dense")
    if capsules == 16:
        return dense + _vary(size, name="16, sparse, either band")
    fixed = _vary(size, "auto_band=false", name=f"{capsules}, sparse, fixed band")
    return dense + fixed + _vary(size, "auto_band=true", name=f"{capsules}, sparse, own band")


_BUILT_IN = [
    Study(
        "ablations",
        _vary("mode=sparse,dense", name="{mode}")
        + _vary("boosting=false", name="no boosting")
        + _vary("target_min_freq=0.04", "target_max_freq=0.1", name="the paper's band")
        + _vary("support_grouping=paper", name="the paper's grouping")
        + _vary("features=masked", name="masked features")
        + _vary("routing=1", name="one routing pass"),
    ),
    Study(
        "depth",
        _vary("mode=dense,sparse", "num_latent_layers=1,2,3", name="{mode}, {num_latent_layers}"),
        layer_columns=("Routing entropy", "Dead", "Gradient"),
    ),
    Study(
        "em",
        _vary("mode=dense,sparse", name="{mode}, dynamic")
        + _vary("mode=dense,sparse", "routing_type=em", name="{mode}, EM"),
    ),
    Study("band", _band(8) + _band(16) + _band(64), layer_columns=("Dead", "Least wins")),
]
STUDIES = {
    study.name: dataclasses.replace(study, tiny_hparams=_FAITHFUL_TINY) for study in _BUILT_IN
}
