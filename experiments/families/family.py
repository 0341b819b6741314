"""What a family tells the commands. Its model declares the rest, as `ImageModel` describes.

A family imports whatever is heavy inside its methods, so that `--help` answers at once.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    import tensorflow as tf

    import data
    from capsules.base import ImageModel
    from capsules.inputs.intake import Intake
    from experiments.probing.streaming import Extractor
    from experiments.probing.subject import Subject

Settings = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Preset:
    """A size of model and a length of run.

    Attributes:
        hparams: The model's settings, where they are not its defaults.
        spans_run: Whether `decay_steps` is the run's length, unless the user gives it.
        watched_images: How many held-out images are looked at, at each checkpoint.
        optimizer: Its default `--optimizer`.
    """

    hparams: Settings
    batch_size: int
    max_steps: int
    save_step: int
    spans_run: bool = False
    watched_images: int = 1024
    optimizer: str = "adam"


# The usual lengths of run.
paper = functools.partial(Preset, batch_size=128, max_steps=30_000, save_step=500)
small = functools.partial(Preset, batch_size=64, max_steps=8_000, save_step=500)
tiny = functools.partial(Preset, batch_size=32, max_steps=1200, save_step=400)


@dataclasses.dataclass(frozen=True)
class Mode:
    """One way to train a family's model.

    Attributes:
        presets: The first is the default.
        hparams: Its settings under every preset.
        classes_setting: The setting that takes the number of classes, if it is supervised.
    """

    presets: Mapping[str, Preset]
    hparams: Settings = dataclasses.field(default_factory=dict)
    classes_setting: str | None = None

    def hparams_under(self, preset: str) -> Settings:
        return self.presets[preset].hparams | self.hparams


class Stopwatch(Protocol):
    """What the benchmark lends to a family. It returns medians, in seconds."""

    def seconds(self, job: Callable[[], object]) -> float: ...

    def steps(self, mode: str, variants: Mapping[str, Settings]) -> dict[str, float]: ...

    def step_on(
        self, mode: str, side: int, batch_size: int, hparams: Settings
    ) -> dict[str, float]: ...

    def files_to_codes(self, mode: str, hparams: Settings, times: int) -> dict[str, float]: ...


class Family:
    """A subclass sets the first three attributes, and changes whatever else it needs.

    Attributes:
        model: Its name in `capsules`, which runs store.
        summary: A line for `train --help`.
        modes: By `--mode`. Two families may share a mode if their presets differ.
        setting_flags: Settings of its model that are flags of `train` too, with their help.
        pad: Its default `--pad`, where that is not the data set's.
        idle_settings: Those that its model inherits and does not use.
        controls: Its own `--features`: further codes of its model, or what `control` computes.
        benchmark_part: The name and the description of what `benchmark` times.
    """

    model: ClassVar[str]
    summary: ClassVar[str]
    modes: ClassVar[Mapping[str, Mode]]
    setting_flags: ClassVar[Mapping[str, str]] = {}
    pad: ClassVar[int | None] = None
    idle_settings: ClassVar[Sequence[str]] = ()
    controls: ClassVar[Sequence[str]] = ()
    benchmark_part: ClassVar[tuple[str, str] | None] = None

    @property
    def model_class(self) -> type[ImageModel]:
        import capsules

        return getattr(capsules, self.model)

    @property
    def presets(self) -> list[str]:
        return list(dict.fromkeys(name for mode in self.modes.values() for name in mode.presets))

    def mode_of(self, model: ImageModel) -> str:
        """The mode that is nearest to a model from Python. A mode's first setting marks it."""

        def likeness(name: str) -> tuple[bool, int]:
            mode = self.modes[name]
            marks = list(mode.hparams.items())[:1]
            marked = sum(1 if getattr(model.hparams, key) == value else -1 for key, value in marks)
            return bool(mode.classes_setting) == model.can_classify, marked

        return max(self.modes, key=likeness)

    def preprocessing(
        self, source: data.Source, hparams: Settings, **asked: Any
    ) -> data.Preprocessing:
        """For a new run. `asked` has the arguments of `Preprocessing.for_source`."""
        import data

        return data.Preprocessing.for_source(source, **asked)

    def hints(self, preprocessing: data.Preprocessing, split: data.Split) -> list[str]:
        """Advice on the images. A model that takes any size finds their ground for itself."""
        return [] if self.model_class.takes_any_size else preprocessing.hints(split)

    def offers(self, mode: str, preprocessing: data.Preprocessing) -> list[str]:
        """What it has to say to someone who trains any family's `mode` on such images."""
        return []

    def for_large_images(self, model: str) -> list[str]:
        """What it has to say to someone whose images are too large for the model of that name."""
        return []

    def suited(self, hparams: Settings, preset: str, preprocessing: data.Preprocessing) -> Settings:
        """The defaults that follow from the other settings and from the images."""
        return {}

    def migrated(
        self, hparams: Settings, format_version: int, preprocessing: data.Preprocessing
    ) -> Settings:
        """What a run of that format meant by these settings."""
        return hparams

    def intake(self, usual: Intake, hparams: Settings) -> Intake:
        """The way from any image to a run's model."""
        return usual

    def batches(
        self, model: Any, split: data.Split, preprocessing: data.Preprocessing, **stream: Any
    ) -> tf.data.Dataset:
        """What the model learns from. The other arguments are those of `data.training_batches`."""
        import data

        return data.training_batches(split, preprocessing, **stream)

    def svm_gamma(self, model: Any) -> float | str:
        """The default γ of an SVM on the model's codes of MNIST."""
        return "scale"

    def control(self, name: str, model: Any, training: data.Split) -> Extractor:
        """One of `controls`, fitted to the classifier's training images."""
        raise NotImplementedError

    def draw(self, subject: Subject, folder: str) -> dict[str, Any]:
        """Draws the figures that only this family has, and returns its measures."""
        return {}

    def compare(self, subjects: Sequence[Subject], folder: str) -> None:
        """Draws runs side by side, when one of them is of this family."""

    def benchmark(self, stopwatch: Stopwatch) -> dict[str, float]:
        """Times `benchmark_part`, and prints and returns the figures."""
        raise NotImplementedError
