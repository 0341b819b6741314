"""What `train` is asked for. The fields are its flags."""

import dataclasses
from typing import Any

from experiments.runs.choices import ReadingChoice

OPTIMIZERS = ("adam", "sgd", "rmsprop")
DEFAULTS: dict[str, Any] = {
    "mode": "sparse",
    "seed": 0,
    "precision": "float32",
    "validate": False,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request(ReadingChoice):
    """None leaves a choice to the run in `run_dir`, or else to the defaults."""

    mode: str | None = None
    preset: str | None = None
    hparams: dict[str, Any] = dataclasses.field(default_factory=dict)
    seed: int | None = None
    batch_size: int | None = None
    precision: str | None = None
    optimizer: str | None = None

    dataset: str | None = None
    data_dir: str | None = None
    download: bool = False
    validate: bool | None = None
    image_size: tuple[int, int] | None = None
    keep_proportions: bool | None = None
    pad: int | None = None
    shift: int | None = None
    invert: bool | None = None

    run_dir: str | None = None
    max_steps: int | None = None
    save_step: int | None = None
    keep_every: int | None = None

    @property
    def given(self) -> set[str]:
        return {name for name, value in vars(self).items() if value is not None}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Devices:
    strategy: str = "auto"
    tpu: str | None = None
    num_gpus: int | None = None
    cpu_devices: int = 1
    jit: bool = False
