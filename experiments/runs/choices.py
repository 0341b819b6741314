"""Which runs and which images a command is asked to use. The fields are its flags."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class RunChoice:
    """By default, the newest step of the run that was trained last."""

    run_dir: str | list[str] | None = None
    step: int | None = None
    pretrained: bool = False


@dataclasses.dataclass(frozen=True)
class ImageChoice:
    """By default, the run's own images."""

    dataset: str | None = None
    data_dir: str | None = None
    download: bool = False
    invert: bool | None = None
