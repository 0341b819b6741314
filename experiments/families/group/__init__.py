"""Group equivariant capsules."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from experiments.families.family import Family, Mode, Settings, Stopwatch, paper, small, tiny

if TYPE_CHECKING:
    import data
    from experiments.probing.subject import Subject

_AUTHORS_SIZES = {
    "capsule_types": (16, 32, 32, 64),
    "conv_channels": (16, 16, 32, 32, 64),
    "angle_units": 32,
    "decoder_units": (512, 1024),
}
_PRESETS = {
    "paper": paper(_AUTHORS_SIZES, spans_run=True),
    "small": small({}, spans_run=True),
    "tiny": tiny({"capsule_types": (2, 4), "conv_channels": (8, 16, 32)}, spans_run=True),
}
_TIMED_FORMS: dict[str, Settings] = {
    "tuned": {},
    "plain routing": {"implementation": "plain"},
    "3×3 harmonic kernels": {"conv_kernel_size": 3},
    "3×3 spline kernels": {"conv_kernel_size": 3, "kernel_form": "spline"},
}


class Group(Family):
    model = "GroupCapsNet"
    summary = "Capsules whose answers no quarter turn changes, with labels."
    modes = {"group": Mode(_PRESETS, classes_setting="num_classes")}
    benchmark_part = "group", "the step of --mode=group, in each of its forms"

    def suited(self, hparams: Settings, preset: str, preprocessing: data.Preprocessing) -> Settings:
        from capsules.group.hparams import DIGIT_SIDE, GroupHParams

        is_unscaled = preprocessing.digits and preprocessing.size == preprocessing.source_size
        if is_unscaled and preprocessing.input_shape == (40, 40, 1):
            # The rest is room for shifts, which the window undoes.
            return {"window": GroupHParams(**hparams).window_around(DIGIT_SIDE)}
        return {}

    def migrated(
        self, hparams: Settings, format_version: int, preprocessing: data.Preprocessing
    ) -> Settings:
        from capsules.group.hparams import GroupHParams

        if format_version > 1:
            return hparams
        meant = GroupHParams(**hparams).as_format_1_meant(preprocessing.input_shape)
        return dataclasses.asdict(meant)

    def draw(self, subject: Subject, folder: str) -> dict[str, Any]:
        from experiments.families.group import figures

        return figures.draw_run(subject, folder)

    def compare(self, subjects: Sequence[Subject], folder: str) -> None:
        from experiments.families.group import figures

        figures.draw_comparison(subjects, folder)

    def benchmark(self, stopwatch: Stopwatch) -> dict[str, float]:
        results = stopwatch.steps("group", _TIMED_FORMS)
        for name, seconds in results.items():
            print(f"Group step, {name + ':':22} {seconds:.3f} s")
        return results
