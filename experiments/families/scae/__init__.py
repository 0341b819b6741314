"""The stacked capsule autoencoder."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from experiments.families.family import Family, Mode, Preset, Settings, Stopwatch, small, tiny

if TYPE_CHECKING:
    import data
    from experiments.probing.subject import Subject

# The configuration that Kosiorek and others released for MNIST.
_AUTHORS = {
    "likelihood": "parts",
    "conv_channels": (128, 128, 128, 128),
    "num_parts": 40,
    "template_gain": 1.0,
    "sampled_pixels": 0,
    "image_weight": 1.0,
    "set_width": 16,
    "set_blocks": 3,
    "summary_width": 256,
    "presence_mask": "hard",
    "num_objects": 32,
    "object_units": 128,
    "learning_rate": 3e-5,
    "decay_rate": 1.0,
    "warmup_steps": 0,
}
_TINY = {"conv_channels": (16, 32, 32, 32), "num_parts": 12, "num_objects": 24, "set_blocks": 0}
_PRESETS = {
    "small": small({}, max_steps=16_000, save_step=2000, spans_run=True),
    "paper": Preset(_AUTHORS, 128, 300_000, 1000, optimizer="rmsprop"),
    "tiny": tiny(_TINY | {"learning_rate": 0.004}, max_steps=1500, save_step=500, spans_run=True),
}
_LEAST_GRID = 3


class Stacked(Family):
    model = "StackedCaps"
    summary = "A stacked capsule autoencoder: parts and wholes, found without labels."
    modes = {"scae": Mode(_PRESETS)}

    controls = ("mass",)
    benchmark_part = "scae", "a step of --mode=scae, in its plain and its fast form"

    def suited(self, hparams: Settings, preset: str, preprocessing: data.Preprocessing) -> Settings:
        """The first two convolutions halve the image, as long as that leaves a fair grid."""
        side = min(preprocessing.input_shape[:2])
        strides: list[int] = []
        for still_to_come in reversed(range(len(hparams["conv_channels"]))):
            halved = (side - 1) // 2
            can_halve = len(strides) < 2 and halved - 2 * still_to_come >= _LEAST_GRID
            strides.append(2 if can_halve else 1)
            side = halved if can_halve else side - 2
        return {"conv_strides": strides}

    def draw(self, subject: Subject, folder: str) -> dict[str, Any]:
        from experiments.families.scae.figures import draw_run

        draw_run(subject, folder)
        return {}

    def benchmark(self, stopwatch: Stopwatch) -> dict[str, float]:
        from capsules.scae.hparams import StackedHParams

        forms: dict[str, Settings] = {
            "plain, every pixel": {"implementation": "plain", "sampled_pixels": 0},
            "one lookup, every pixel": {"sampled_pixels": 0},
            "one lookup, sampled pixels": {"sampled_pixels": StackedHParams.sampled_pixels},
        }
        seconds = stopwatch.steps("scae", forms)
        for name, each in seconds.items():
            ratio = seconds["plain, every pixel"] / each
            print(f"Stacked capsules, {name + ':':28} {each:.3f} s a step, {ratio:.1f}× as fast")
        return seconds
