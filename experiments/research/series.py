"""What the runs of a reproduction have in common. The fields are flags."""

import dataclasses
from collections.abc import Sequence

from experiments.families.registry import default_preset, family_for
from experiments.training.request import Request

CONDITIONS = ("sparse", "dense", "supcaps", "cnn")  # The paper's four.
SIZES = ("paper", "small", "tiny")


@dataclasses.dataclass(frozen=True)
class Series:
    preset: str
    seeds: Sequence[int]
    dataset: str | None
    data_dir: str | None
    max_steps: int | None
    train_size: int | None
    test_size: int | None
    output: str | None

    def conditions(self, asked: Sequence[str]) -> Sequence[str]:
        """Those asked for, which are checked before any trains, or all that have the preset."""
        for mode in asked:
            family_for(mode, self.preset)
        return asked or [m for m in CONDITIONS if default_preset(m, self.preset) == self.preset]

    def request(self, mode: str, seed: int) -> Request:
        return Request(
            mode=mode,
            seed=seed,
            preset=self.preset,
            dataset=self.dataset,
            data_dir=self.data_dir,
            max_steps=self.max_steps,
        )
