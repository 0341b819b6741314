"""The short studies: which runs each one compares, and its table."""

from collections.abc import Sequence
from typing import NamedTuple

from experiments.tables import Row, Table

# The studies are of the paper's method, so they undo what makes the tiny preset quick.
FAITHFUL_TINY = (
    "prime_stride=2,decoder_units=[64,128],learning_rate=0.001,start_at_mean=false,mask_gamma=12"
)


class Variant(NamedTuple):
    name: str
    mode: str = "sparse"
    settings: str = ""
    features: str = "latent"

    @property
    def folder(self) -> str:
        """Variants that train alike share a run, in whichever study."""
        return "-".join([self.mode, *filter(None, self.settings.replace("=", "_").split(","))])


def _unless_default(name: str, value: int, default: int) -> str:
    return "" if value == default else f"{name}={value}"


def _band(capsules: int) -> list[Variant]:
    size = _unless_default("num_latent_capsules", capsules, 16)
    variants = [
        Variant(f"{capsules}, dense", "dense", size),
        Variant(f"{capsules}, sparse, fixed band", settings=f"{size},auto_band=false"),
        Variant(f"{capsules}, sparse, own band", settings=f"{size},auto_band=true"),
    ]
    return variants if size else [variants[0], Variant(f"{capsules}, sparse, either band")]


STUDIES = {
    "ablations": [
        Variant("sparse"),
        Variant("dense", "dense"),
        Variant("no boosting", settings="boosting=false"),
        Variant("the paper's band", settings="target_min_freq=0.04,target_max_freq=0.1"),
        Variant("the paper's grouping", settings="support_grouping=paper"),
        Variant("masked features", features="masked"),
        Variant("one routing pass", settings="routing=1"),
    ],
    "depth": [
        Variant(f"{mode}, {layers}", mode, _unless_default("num_latent_layers", layers, 1))
        for mode in ("dense", "sparse")
        for layers in (1, 2, 3)
    ],
    "em": [
        Variant(f"{mode}, {name}", mode, settings)
        for name, settings in (("dynamic", ""), ("EM", "routing_type=em"))
        for mode in ("dense", "sparse")
    ],
    "band": [variant for capsules in (8, 16, 64) for variant in _band(capsules)],
}

_LAYER_COLUMNS = {
    "Routing entropy": ("routing_entropy", "{:.2f}"),
    "Dead": ("dead_capsules", "{}"),
    "Least wins": ("least_wins", "{:.2%}"),
    "Gradient": ("gradient_norm", "{:.2g}"),
}
_SHOWN = {"depth": ("Routing entropy", "Dead", "Gradient"), "band": ("Dead", "Least wins")}


def table(study: str, rows: Sequence[Row]) -> Table:
    """One line for each run. A cell of layer measures lists them from the lowest layer."""
    shown = _SHOWN.get(study, ("Routing entropy", "Dead"))
    lines = [["Variant", "Seed", *rows[0]["accuracy"], "Error", *shown]]
    for row in rows:
        line = [row["variant"], str(row["seed"])]
        line += [f"{100 * accuracy:.1f}" for accuracy in row["accuracy"].values()]
        line.append(f"{row['reconstruction_error']:.1f}")
        for key, form in (_LAYER_COLUMNS[name] for name in shown):
            line.append(", ".join(form.format(layer[key]) for layer in row["layers"]))
        lines.append(line)
    chance = [f"{100 * share:.1f}" for share in rows[0]["chance"].values()]
    return [*lines, ["chance", "–", *chance, *["–"] * (1 + len(shown))]]
