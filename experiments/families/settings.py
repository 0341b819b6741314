"""From a family's presets and a user's wishes to every setting of a model."""

import dataclasses

import data
from experiments.cli.errors import blame_settings
from experiments.families.family import Family, Settings


def all_hparams(family: Family, given: Settings) -> Settings:
    """Checks a model's settings, and adds the defaults of the others."""
    with blame_settings():
        return dataclasses.asdict(family.model_class.hparams_class(**given))


def hparams_for_run(
    family: Family,
    mode: str,
    preset: str,
    given: Settings,
    steps: int,
    source: data.Source,
    preprocessing: data.Preprocessing,
) -> Settings:
    """Those `given`, then what the run's length and images imply, then the preset's."""
    chosen = family.modes[mode]
    hparams = chosen.hparams_under(preset)
    if chosen.classes_setting and source.class_names:
        hparams[chosen.classes_setting] = len(source.class_names)
    if chosen.presets[preset].spans_run:
        hparams["decay_steps"] = steps
    hparams |= family.suited(all_hparams(family, hparams | given), preset, preprocessing)
    return all_hparams(family, hparams | given)
