"""The runs that a study compares, made from lists of values such as `mask_gamma=3,6,12`."""

import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

from capsules import checks
from experiments.cli.errors import UserError, blame_settings
from experiments.cli.overrides import check_names, parse_size, parse_values
from experiments.cli.runtime import PRECISIONS
from experiments.families.family import Settings
from experiments.families.registry import FAMILIES, MODES, PRESETS
from experiments.families.settings import all_hparams
from experiments.scoring.evaluation import CODES
from experiments.training.request import OPTIMIZERS

_LONGEST_FOLDER = 120


def spelled(value: Any) -> str:
    """As a flag takes it."""
    if isinstance(value, tuple | list):
        return f"[{','.join(map(spelled, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _one_of(choices: Sequence[Any]) -> Callable[[str, Any], Any]:
    def check(name: str, value: Any) -> Any:
        checks.one_of(name, spelled(value), [spelled(choice) for choice in choices])
        return value.lower() if isinstance(value, str) else value

    return check


# The settings that are flags of `train`, each with its check.
_FLAGS: dict[str, Callable[[str, Any], Any]] = {
    "mode": _one_of(MODES),
    "preset": _one_of(PRESETS),
    "optimizer": _one_of(OPTIMIZERS),
    "precision": _one_of(PRECISIONS),
    "batch_size": checks.count,
    "max_steps": checks.count,
    "pad": functools.partial(checks.count, least=0),
    "shift": functools.partial(checks.count, least=0),
    "image_size": lambda _, value: parse_size(str(value)),
    "invert": _one_of((True, False)),
    "keep_proportions": _one_of((True, False)),
}
_CHECKS = _FLAGS | {"features": _one_of(CODES)}


@dataclasses.dataclass(frozen=True)
class Variant:
    """One line of a study's table.

    Attributes:
        changes: Flags of `train`, model settings, and the `features` to score.
    """

    name: str
    changes: Settings

    @property
    def flags(self) -> Settings:
        given = {name: value for name, value in self.changes.items() if name in _FLAGS}
        with blame_settings():
            return {name: _FLAGS[name](name, value) for name, value in given.items()}

    @property
    def hparams(self) -> Settings:
        return {name: value for name, value in self.changes.items() if name not in _CHECKS}

    @property
    def features(self) -> str:
        return self.changes.get("features", "latent").lower()

    @property
    def _trained(self) -> dict[str, str]:
        others = (item for item in self.changes.items() if item[0] not in ("mode", "features"))
        return {name: spelled(value) for name, value in others}

    @property
    def settings(self) -> str:
        return ",".join(map("=".join, self._trained.items()))

    @property
    def folder(self) -> str:
        """Variants that train alike share a run."""
        parts = [self.changes.get("mode", "sparse"), *map("_".join, self._trained.items())]
        name = re.sub(r"[^\w.+-]", "", "-".join(parts).replace(",", "x"))
        digest = hashlib.sha256(name.encode()).hexdigest()[:8]
        return name if len(name) <= _LONGEST_FOLDER else f"{name[:_LONGEST_FOLDER]}-{digest}"


def axes_of(lists: Sequence[str]) -> dict[str, list[Any]]:
    """The values of each setting, from texts such as `mask_gamma=3,6,12`."""
    known = [*_CHECKS, *(name for family in FAMILIES for name in all_hparams(family, {}))]
    axes: dict[str, list[Any]] = {}
    for name, values in (parse_values("vary", text) for text in lists):
        if name == "seed":
            raise UserError("Give the seeds as --seeds=0,1,2. Each line is then a mean over them.")
        check_names("vary", [name], dict.fromkeys(known))
        if name in axes:
            raise UserError(f"--vary names {name} twice. List all its values in one.")
        with blame_settings():
            for value in values if name in _CHECKS else ():
                _CHECKS[name](name, value)
        axes[name] = list(dict.fromkeys(values))
    return axes


def points_of(axes: dict[str, list[Any]]) -> list[Settings]:
    """Every combination of the values. The last setting changes fastest."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
