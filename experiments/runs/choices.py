"""Which runs and which images a command is asked to use. The fields are its flags."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class RunChoice:
    """By default, the newest step of the run that was trained last.

    `pretrained` is the name of a packaged model, or true for the default one.
    """

    run_dir: str | list[str] | None = None
    step: int | None = None
    pretrained: bool | str = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadingChoice:
    """What the user says outright about the files. None leaves it to the run, or to the files."""

    labels: str | None = None
    splits: str | None = None
    label_column: str | None = None
    file_column: str | None = None
    unlabelled: str | None = None
    pixel_range: str | None = None
    axes: str | None = None
    skip_damaged: bool | None = None

    @property
    def said(self) -> dict[str, Any]:
        """As arguments of `data.load`."""
        values = {
            field.name: getattr(self, field.name) for field in dataclasses.fields(ReadingChoice)
        }
        return {name: value for name, value in values.items() if value is not None}


@dataclasses.dataclass(frozen=True)
class ImageChoice(ReadingChoice):
    """By default, the run's own images."""

    dataset: str | None = None
    data_dir: str | None = None
    download: bool = False
    invert: bool | None = None

    @property
    def treatment(self) -> dict[str, Any]:
        """The flags that decide a result, beside those that name the images."""
        names = [field.name for field in dataclasses.fields(ReadingChoice)]
        return {name: getattr(self, name) for name in ("invert", *names)}
