"""Sparse capsules trained on views, for photographs."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from experiments.cli.errors import UserError
from experiments.families.family import Family, Mode, Preset, Settings, Stopwatch

if TYPE_CHECKING:
    import tensorflow as tf

    import data
    from capsules import ViewCaps
    from experiments.probing.streaming import Extractor
    from experiments.probing.subject import Subject

_SCRATCH = {"stem": "scratch", "learning_rate": 0.004, "dropout": 0.0, "temperature": 0.15}
_PRESETS = {
    # A code costs up to eight passes of the stem, so few images are watched.
    "resnet": Preset({}, 128, max_steps=300, save_step=300, spans_run=True, watched_images=256),
    "scratch": Preset(_SCRATCH, 128, max_steps=10_000, save_step=1000, spans_run=True),
}
_SCRATCH_SIDES = (32, 48)
_HANDWRITING = {"elastic": 0.08, "shear": 0.5, "patch": 0.6}


class Views(Family):
    model = "ViewCaps"
    summary = "For your own images: capsules that give two views one code. A few minutes."
    modes = {"views": Mode(_PRESETS)}
    setting_flags = {
        "orientation": "For --mode=views: upright (the default), or any if a turned or mirrored "
        "object is the same object.",
        "stem_dir": "For --mode=views: a folder with ResNet-18's model.safetensors. By default "
        "it is fetched once from the model hub.",
    }
    pad = 0
    controls = ("grid",)
    benchmark_part = "views", "from image files to the codes of --mode=views, and ten times as many"

    def preprocessing(
        self, source: data.Source, hparams: Settings, **asked: Any
    ) -> data.Preprocessing:
        """A square, no larger than the stem's. Images of one smaller size keep their pixels."""
        if asked["shift"]:
            raise UserError("--mode=views shifts the images itself. Leave out --shift.")
        stored = source.trained_on.stored_size
        largest = (
            hparams["side"]
            if hparams["stem"] != "scratch"
            else max(hparams["side"], *_SCRATCH_SIDES)
        )
        side = min(max(stored), largest) if stored else largest
        size = asked["image_size"] or (side, side)
        keeps = asked["keep_proportions"] is not False
        asked |= {"image_size": size, "shift": 0, "keep_proportions": keeps}
        usual = super().preprocessing(source, hparams, **asked)
        return dataclasses.replace(usual, size=size, crop=None, flip=False, jitter=False)

    def hints(self, preprocessing: data.Preprocessing, split: data.Split) -> list[str]:
        return []  # Any ground will do.

    def offers(self, mode: str, preprocessing: data.Preprocessing) -> list[str]:
        if mode not in ("sparse", "dense") or preprocessing.digits:
            return []
        return ["Unless these images are digits, --mode=views gives far better codes, in minutes."]

    def suited(self, hparams: Settings, preset: str, preprocessing: data.Preprocessing) -> Settings:
        if hparams["stem"] != "scratch":
            return {}
        smaller, larger = _SCRATCH_SIDES
        side = smaller if max(preprocessing.input_shape[:2]) <= smaller else larger
        return {"side": side} | (_HANDWRITING if preprocessing.digits else {})

    def batches(
        self, model: ViewCaps, split: data.Split, preprocessing: data.Preprocessing, **stream: Any
    ) -> tf.data.Dataset:
        from experiments.families.views.banked import banked_pairs

        make = banked_pairs if model.hparams.is_frozen else super().batches
        return make(model, split, preprocessing, **stream)

    def control(self, name: str, model: ViewCaps, training: data.Split) -> Extractor:
        from experiments.families.views.banked import frozen_grid

        return frozen_grid(model)

    def draw(self, subject: Subject, folder: str) -> dict[str, Any]:
        from experiments.families.views import figures

        figures.draw_run(subject, folder)
        return {}

    def benchmark(self, stopwatch: Stopwatch) -> dict[str, float]:
        results: dict[str, float] = {}
        for orientation, times in (("upright", 1), ("any", 1), ("upright", 10)):
            found = stopwatch.files_to_codes("views", {"orientation": orientation}, times)
            name = f"{found.pop('images'):,} images, {orientation}"
            results |= {f"{name}: {key}": value for key, value in found.items()}
            print(
                f"From files to codes, {name + ':':24} {found['seconds']:.0f} s, "
                f"peak {found['peak_gigabytes']:.1f} GB"
            )
        return results
