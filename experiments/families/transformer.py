"""The capsule transformer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from experiments.families.family import Family, Mode, Settings, Stopwatch, small, tiny

if TYPE_CHECKING:
    import data

_TINY = {"num_prime_capsules": 4, "num_blocks": 1, "canvas_size": 16, "decoder_units": (128, 256)}
_PRESETS = {"small": small({}, spans_run=True), "tiny": tiny(_TINY, spans_run=True)}
_LEAST_GRID = 7
_TIMED_SIDES = (56, 112, 224, 448)


class Transformer(Family):
    model = "TransformerCaps"
    summary = "A capsule transformer, for images of any size: without labels, and with them."
    modes = {
        "transformer": Mode(_PRESETS | {"tiny": tiny(_TINY, batch_size=64, spans_run=True)}),
        "suptransformer": Mode(
            _PRESETS,
            {"mask_type": "label", "unsupervised": False},
            classes_setting="num_latent_capsules",
        ),
    }

    benchmark_part = "transformer", "the time, memory and weights of --mode=transformer, by size"

    def for_large_images(self, model: str) -> list[str]:
        if model == self.model:
            return []
        return ["--mode=transformer takes large images, and so does suptransformer, with labels."]

    def benchmark(self, stopwatch: Stopwatch) -> dict[str, float]:
        results: dict[str, float] = {}
        for side in _TIMED_SIDES:
            found = stopwatch.step_on("transformer", side, 32, {"conv_strides": (2, 2, 2)})
            results |= {f"{side}: {key}": value for key, value in found.items()}
            print(
                f"Transformer, 32 colour images of {f'{side}×{side}:':8} "
                f"{found['step_seconds']:.3f} s a step, peak {found['peak_gigabytes']:.1f} GB, "
                f"{found['weights']:,} weights"
            )
        return results

    def suited(self, hparams: Settings, preset: str, preprocessing: data.Preprocessing) -> Settings:
        """Each convolution halves the image, as long as that leaves a fair grid."""
        side, count = min(preprocessing.input_shape[:2]), len(hparams["conv_channels"]) + 1
        return {"conv_strides": [2 if side >> n >= _LEAST_GRID else 1 for n in range(1, count + 1)]}
