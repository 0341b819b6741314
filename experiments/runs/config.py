"""Everything that decides a run, as `config.json` stores it."""

import dataclasses
import platform
import re
from typing import Any

import keras
import tensorflow as tf

from capsules import checks
from capsules.base import ImageModel
from capsules.inputs.intake import Intake
from data import Preprocessing, Reading, Source
from experiments.cli.errors import UserError, blame_settings
from experiments.cli.runtime import version_of
from experiments.families.family import Family, Preset
from experiments.families.registry import family_of
from experiments.families.settings import all_hparams

# Raise this when an older release could misread a run, and migrate in `from_json`.
FORMAT_VERSION = 2
# Model settings that leave the numbers alone.
FREE_HPARAMS = ("implementation", "verbose")


@dataclasses.dataclass(frozen=True)
class DataRecord:
    """Which images a run was trained on, and the arguments of `data.load` that open them."""

    dataset: str
    data_dir: str | None
    validate: bool
    description: str
    fingerprint: str
    class_names: list[str] | None
    notes: list[str]
    unsupervised: bool = False
    reading: Reading | None = None  # Format 1 has none.

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "DataRecord":
        fields = dict(stored)
        reading = fields.pop("reading", None)
        return cls(**fields, reading=reading and Reading.from_dict(reading))

    @property
    def like(self) -> Reading:
        """What reads the run's own images as they were read."""
        if self.reading:
            return self.reading
        end = re.search(r"so the (first|last) was taken for the labels", " ".join(self.notes))
        return Reading(
            labels="folders" if self.class_names else None,
            label_column=end[1] if end else None,
            classes=tuple(self.class_names or ()),
            place=self.dataset,
            is_format_1=True,
        )

    @classmethod
    def of(cls, source: Source, validate: bool, unsupervised: bool) -> "DataRecord":
        return cls(
            dataset=source.dataset,
            data_dir=source.data_dir,
            validate=validate,
            description=source.description,
            fingerprint=source.trained_on.fingerprint,
            class_names=None if source.class_names is None else list(source.class_names),
            notes=list(source.notes),
            unsupervised=unsupervised,
            reading=source.reading,
        )


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """A run's settings. A field that is added later needs a default.

    Attributes:
        preset: None, like `data`, for a model that was imported.
        hparams: Every setting of the model, so that no later default changes the run.
        backdrop: That of an imported model's `Intake`. Any other run has it in `data`.
        chosen: The flags and model settings that the user gave, rather than left to default.
        versions: Those of the software that started the run.
    """

    mode: str
    preset: str | None
    model: str
    hparams: dict[str, Any]
    data: DataRecord | None
    preprocessing: Preprocessing
    seed: int = 0
    batch_size: int = 128
    max_steps: int = 0
    save_step: int = 500
    keep_every: int = 0
    precision: str = "float32"
    optimizer: str = "adam"
    backdrop: float | None = None
    chosen: list[str] = dataclasses.field(default_factory=list)
    versions: dict[str, str] = dataclasses.field(default_factory=lambda: versions())

    @property
    def family(self) -> Family:
        return family_of(self.model)

    @property
    def recipe(self) -> Preset:
        """The preset of a run that was not imported."""
        return self.family.modes[self.mode].presets[str(self.preset)]

    @property
    def intake(self) -> Intake:
        """The way from any image to this run's model."""
        usual = Intake.like(
            self.preprocessing,
            any_size=self.family.model_class.takes_any_size,
            backdrop=self.data.like.ground if self.data else self.backdrop,
        )
        return self.family.intake(usual, self.hparams)

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that decides the run's numbers, by the name of its flag or model setting."""
        preprocessing = self.preprocessing
        flags = ("mode", "preset", "seed", "batch_size", "precision", "optimizer")
        return {
            **{name: getattr(self, name) for name in flags},
            **{
                name: getattr(preprocessing, name)
                for name in ("pad", "shift", "invert", "keep_proportions")
            },
            "image_size": preprocessing.crop or preprocessing.size,
            "validate": self.data and self.data.validate,
            **{name: value for name, value in self.hparams.items() if name not in FREE_HPARAMS},
        }

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self) | {"preprocessing": self.preprocessing.to_dict()}
        return {"format_version": FORMAT_VERSION, **fields}

    @classmethod
    def from_json(cls, stored: Any, path: str) -> "RunConfig":
        version = stored.get("format_version") if isinstance(stored, dict) else None
        if not isinstance(version, int):
            raise UserError(f"{path} does not describe a sparsecaps run. Choose another --run_dir.")
        if version > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}, and this sparsecaps reads up to "
                f"{FORMAT_VERSION}. Upgrade sparsecaps."
            )
        try:
            fields = {name: value for name, value in stored.items() if name != "format_version"}
            fields["data"] = fields["data"] and DataRecord.from_json(fields["data"])
            fields["preprocessing"] = Preprocessing.from_dict(fields["preprocessing"])
            family = family_of(fields["model"])
            hparams = all_hparams(family, fields["hparams"])
            fields["hparams"] = family.migrated(hparams, version, fields["preprocessing"])
            checks.one_of("mode", fields["mode"], family.modes)
            for name in ("seed", "batch_size", "max_steps", "save_step", "keep_every"):
                checks.count(name, fields[name], least=0)
            return cls(**fields)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is damaged or from a newer sparsecaps ({error}). Restore it, or upgrade."
            ) from error

    def new_model(self) -> ImageModel:
        """The model with the seed's starting weights still to be drawn, by `build`."""
        keras.utils.set_random_seed(self.seed)
        with blame_settings():
            return self.family.model_class(**self.hparams, dtype=self.precision)

    def untrained_model(self) -> ImageModel:
        model = self.new_model()
        with blame_settings():
            model.build((None, *self.preprocessing.input_shape))
        return model

    def inference_model(self) -> ImageModel:
        """Untrained too. Half precision is for training: codes are always computed in full."""
        return dataclasses.replace(self, precision="float32").untrained_model()


def versions() -> dict[str, str]:
    names = ("sparsecaps", "keras", "numpy", "scikit-learn")
    # TensorFlow is installed under several names.
    own = {"python": platform.python_version(), "tensorflow": tf.__version__}
    return own | {name: version_of(name) for name in names}
