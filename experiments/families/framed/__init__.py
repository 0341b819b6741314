"""The paper's capsules behind a frame, with a search for the pose."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from experiments.families.family import Family, Mode, Preset, Settings, Stopwatch
from experiments.families.sparse import DENSE

if TYPE_CHECKING:
    import data
    from capsules import FramedCaps
    from capsules.inputs.intake import Intake
    from experiments.probing.streaming import Extractor
    from experiments.probing.subject import Subject

_PRESETS = {"framed": Preset({}, batch_size=64, max_steps=12_000, save_step=2000)}


class Framed(Family):
    model = "FramedCaps"
    summary = "Capsules behind a frame and a pose search. A quarter of an hour."
    modes = {"sparse": Mode(_PRESETS), "dense": Mode(_PRESETS, DENSE)}
    idle_settings = ("loss_type", "balance_factor")
    controls = ("framed_pixels", "framed_edges")
    benchmark_part = "search", "the pretrained model's encoding, with and without its pose search"

    def intake(self, usual: Intake, hparams: Settings) -> Intake:
        if usual.invert:  # Their ground was not the margin's black.
            return dataclasses.replace(usual, digits=False)
        # A frame that samples each pixel once sees no margin around digits, so none is added.
        is_idle = max(usual.input_size) <= 2 * hparams["frame_size"]
        if is_idle and usual.digits and usual.size == usual.source_size:
            return dataclasses.replace(usual, pad=0)
        return usual

    def control(self, name: str, model: FramedCaps, training: data.Split) -> Extractor:
        from experiments.families.framed import controls

        return controls.searched_components(name, model, training)

    def draw(self, subject: Subject, folder: str) -> dict[str, Any]:
        from experiments.families.framed import figures

        return figures.draw_search(subject, folder)

    def benchmark(self, stopwatch: Stopwatch) -> dict[str, float]:
        from experiments.families.framed import speed

        return speed.search_rates(stopwatch)
