"""The runs that each study compares."""

from typing import Any, NamedTuple

# The studies are of the paper's method, so they undo what makes the tiny preset quick.
FAITHFUL_TINY = {
    "prime_stride": 2,
    "decoder_units": (64, 128),
    "learning_rate": 0.001,
    "start_at_mean": False,
    "mask_gamma": 12,
}


class Variant(NamedTuple):
    name: str
    mode: str = "sparse"
    hparams: dict[str, Any] = {}  # noqa: RUF012
    features: str = "latent"

    @property
    def settings(self) -> str:
        """As rows and folders spell them."""
        return ",".join(f"{name}={value}".lower() for name, value in self.hparams.items())

    @property
    def folder(self) -> str:
        """Variants that train alike share a run, in whichever study."""
        return "-".join([self.mode, *filter(None, self.settings.replace("=", "_").split(","))])


def _band(capsules: int) -> list[Variant]:
    if capsules == 16:
        return [Variant("16, dense", "dense"), Variant("16, sparse, either band")]
    size = {"num_latent_capsules": capsules}
    return [
        Variant(f"{capsules}, dense", "dense", size),
        Variant(f"{capsules}, sparse, fixed band", hparams=size | {"auto_band": False}),
        Variant(f"{capsules}, sparse, own band", hparams=size | {"auto_band": True}),
    ]


STUDIES = {
    "ablations": [
        Variant("sparse"),
        Variant("dense", "dense"),
        Variant("no boosting", hparams={"boosting": False}),
        Variant("the paper's band", hparams={"target_min_freq": 0.04, "target_max_freq": 0.1}),
        Variant("the paper's grouping", hparams={"support_grouping": "paper"}),
        Variant("masked features", features="masked"),
        Variant("one routing pass", hparams={"routing": 1}),
    ],
    "depth": [
        Variant(f"{mode}, {layers}", mode, {"num_latent_layers": layers} if layers > 1 else {})
        for mode in ("dense", "sparse")
        for layers in (1, 2, 3)
    ],
    "em": [
        Variant(f"{mode}, {name}", mode, hparams)
        for name, hparams in (("dynamic", {}), ("EM", {"routing_type": "em"}))
        for mode in ("dense", "sparse")
    ],
    "band": [variant for capsules in (8, 16, 64) for variant in _band(capsules)],
}
