"""The model families. A new one is a line here."""

from experiments.cli.errors import UserError
from experiments.families import (
    convnet,
    efficient,
    em,
    framed,
    group,
    scae,
    sparse,
    transformer,
    views,
)
from experiments.families.family import Family

FAMILIES: tuple[Family, ...] = (
    sparse.Sparse(),
    convnet.Convolutional(),
    framed.Framed(),
    group.Group(),
    em.Matrix(),
    views.Views(),
    efficient.Efficient(),
    transformer.Transformer(),
    scae.Stacked(),
)

MODES = list(dict.fromkeys(mode for family in FAMILIES for mode in family.modes))
PRESETS = list(dict.fromkeys(preset for family in FAMILIES for preset in family.presets))

SETTING_FLAGS = {name: text for family in FAMILIES for name, text in family.setting_flags.items()}


def family_of(model: str) -> Family:
    """By the name of its model. Raises KeyError for one that this release does not have."""
    return {family.model: family for family in FAMILIES}[model]


def default_preset(mode: str, wanted: str | None = None) -> str:
    """The wanted one if the mode has it, and else the mode's first."""
    offers = [name for each in FAMILIES if mode in each.modes for name in each.modes[mode].presets]
    return wanted if wanted and wanted in offers else offers[0]


def family_for(mode: str, preset: str) -> Family:
    offers = {
        name: family
        for family in FAMILIES
        if mode in family.modes
        for name in family.modes[mode].presets
    }
    if preset not in offers:
        raise UserError(f"--mode={mode} has no --preset={preset}. Choose from {', '.join(offers)}.")
    return offers[preset]
