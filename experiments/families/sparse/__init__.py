"""The paper's capsules, in its three conditions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from experiments.families.family import Family, Mode, Preset, Settings, paper, small, tiny

if TYPE_CHECKING:
    import data
    from capsules import SparseCaps
    from experiments.probing.subject import Subject

DENSE = {"mask_type": "none", "boosting": False}

_SMALL = {"conv_channels": 64, "num_prime_capsules": 8}
_PRESETS = {
    "paper": paper({}),
    "small": small(_SMALL),
    "tiny": tiny(
        {
            "conv_channels": 16,
            "num_prime_capsules": 2,
            "prime_stride": 3,
            "decoder_units": (256, 256),
            "start_at_mean": True,
            "learning_rate": 0.003,
        }
    ),
}
# The paper's method. Its width and schedule were chosen on held-out training digits.
_LONG = Preset(
    {
        "conv_channels": 64,
        "num_prime_capsules": 4,
        "num_latent_capsules": 10,  # 16 come to take turns in a long run, and score less.
        "learning_rate": 0.004,
        "decay_rate": 0.03,
    },
    batch_size=64,
    max_steps=40_000,
    save_step=1000,
    spans_run=True,
)
# Under upstream's weight, reconstruction outweighs the margin loss for all of a short run.
_SUPERVISED_SMALL = _SMALL | {"balance_factor": 0.0005, "learning_rate": 0.003, "decay_rate": 0.1}


class Sparse(Family):
    model = "SparseCaps"
    summary = "The paper's capsules: with its mask, without it, and with labels."
    modes = {
        "sparse": Mode(_PRESETS | {"long": _LONG}),
        "dense": Mode(_PRESETS | {"long": _LONG}, DENSE),
        "supcaps": Mode(
            _PRESETS | {"small": small(_SUPERVISED_SMALL, spans_run=True)},
            {"mask_type": "label", "boosting": False, "unsupervised": False},
            classes_setting="num_latent_capsules",
        ),
    }

    def suited(self, hparams: Settings, preset: str, preprocessing: data.Preprocessing) -> Settings:
        # A short run cannot learn through several full masks, so they share one's steepness.
        shared = hparams["mask_gamma"] / hparams["num_latent_layers"]
        return {"mask_gamma": shared} if preset == "tiny" else {}

    def svm_gamma(self, model: SparseCaps) -> float | str:
        return 0.1 if model.stack.is_squashed else "scale"  # Upstream chose it for such codes.

    def draw(self, subject: Subject, folder: str) -> dict[str, Any]:
        from experiments.families.sparse import equivariance

        is_measurable = subject.can_transform and subject.model.can_decode
        return equivariance.measure(subject, folder) if is_measurable else {}
