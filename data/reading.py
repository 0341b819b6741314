"""`Reading`: the choices by which a user's files become splits, labels and pixels."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from data.errors import DataError

Range = tuple[float, float]  # The stored values that stand for black and for white.

ROLES = ("train", "test", "val", "unlabelled")
# The fields that a user can give, as flags and as arguments of `load`.
CHOICES = (
    *("labels", "splits", "label_column", "file_column", "unlabelled"),
    *("pixel_range", "axes", "skip_damaged"),
)


@dataclasses.dataclass(frozen=True)
class Reading:
    """What a user says of a set, or what was decided for one. None leaves a choice open.

    Runs store these fields, so a new one needs a default that keeps the old behaviour.

    Attributes:
        labels: "folders", "none", "auto" or the path of a table.
        splits: The folders, files or arrays of each role, or {} for a set that has no splits.
        label_column: A heading, a number from 1, "first" or "last"; or the name of an array.
        file_column: Likewise, for the column of a table that names the files.
        unlabelled: The labels that mean "no label", and any split whose labels are stand-ins.
        pixel_range: As given by the user.
        axes: Those of an array of images, such as "NHWC".
        skip_damaged: Whether to go on without the image files that cannot be read.
        ranges: The range of each depth of pixel that the set has.
        ground: The grey, from 0 to 1, on which transparent pictures are laid.
        classes: The text of each class index.
        place: The path of the set.
        is_format_1: Whether this stands for a run from before readings were stored.
    """

    labels: str | None = None
    splits: dict[str, list[str]] | None = None
    label_column: str | None = None
    file_column: str | None = None
    unlabelled: list[str] | None = None
    pixel_range: Range | None = None
    axes: str | None = None
    skip_damaged: bool | None = None
    ranges: dict[str, Range] = dataclasses.field(default_factory=dict)
    ground: float | None = None
    classes: tuple[str, ...] = ()
    place: str | None = None
    is_format_1: bool = False

    @classmethod
    def said(cls, **choices: Any) -> "Reading":
        """From the `CHOICES`, as flags spell them or as Python values."""
        return cls(
            **{name: _PARSERS[name](value) for name, value in choices.items() if value is not None}
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Reading":
        """The inverse of `dataclasses.asdict`, by way of JSON."""
        tuples = {name: tuple(stored[name]) for name in ("pixel_range", "classes") if stored[name]}
        ranges = {depth: tuple(ends) for depth, ends in stored["ranges"].items()}
        return cls(**{**stored, "classes": (), **tuples, "ranges": ranges})

    def is_of(self, where: object) -> bool:
        """Whether a path, or "path (array)", is in the very set that was read."""
        return bool(self.place) and f"{where}{os.sep}".startswith(
            (f"{self.place}{os.sep}", f"{self.place} (")
        )

    def updated(self, **decided: Any) -> "Reading":
        return dataclasses.replace(self, **decided)


def _items(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple | set) else str(value).split(",")
    return [text for item in items if (text := str(item).strip())]


def _labels(value: str | os.PathLike[str]) -> str:
    text = os.fspath(value)
    if not text:
        raise DataError("--labels is empty. Give folders, none or the path of a table.")
    return text.lower() if text.lower() in ("folders", "none", "auto") else text


def _splits(value: str | Mapping[str, Any] | Iterable[str]) -> dict[str, list[str]]:
    if isinstance(value, Mapping):
        pairs = [(role, name) for role, names in value.items() for name in _items(names)]
    elif [item.lower() for item in _items(value)] == ["none"]:
        return {}
    elif all("=" in item for item in _items(value)):
        halves = (item.partition("=") for item in _items(value))
        pairs = [(role.strip(), name.strip()) for role, _, name in halves]
    else:
        pairs = list(zip(ROLES[:3], _items(value), strict=False))
        pairs *= len(pairs) == len(_items(value))
    splits: dict[str, list[str]] = {}
    for role, name in pairs:
        splits.setdefault(role, []).append(re.split(r"[/\\]", name.rstrip("/\\"))[-1])
    names = [name for _, name in pairs]
    if "train" not in splits or set(splits) - set(ROLES) or len(set(names)) < len(names):
        raise DataError(
            f"--splits={value} is not understood. Write none, or train=NAME,test=NAME with a "
            f"role for each name. The roles are {', '.join(ROLES)}."
        )
    return splits


def _pixel_range(value: object) -> Range:
    text = re.sub(r"(?<=\d)\s*(:|\.\.|-|–)\s*", ",", value) if isinstance(value, str) else value
    try:
        ends = [float(item) for item in _items(text)]
        black, white = [0.0, *ends] if len(ends) == 1 else ends
    except ValueError:
        black = white = math.nan
    if not (black < white and math.isfinite(white - black)):
        raise DataError(
            f"--pixel_range={value} is no range. Write the values of black and white, as in 0,4095."
        )
    return (int(black), int(white)) if black % 1 == white % 1 == 0 else (black, white)


def _axes(value: str) -> str:
    axes = value.strip().upper()
    if len(set(axes)) < len(axes) or set(axes) - {"N", "C"} not in ({"H", "W"}, {"P"}):
        raise DataError(
            f"--axes={value} is not understood. Give each axis a letter, as in NHWC: N for the "
            "images, H, W, C for the channels, or P for the pixels of a flattened square."
        )
    return axes


_PARSERS: dict[str, Any] = {
    "labels": _labels,
    "splits": _splits,
    "label_column": lambda value: str(value).strip(),
    "file_column": lambda value: str(value).strip(),
    "unlabelled": _items,
    "pixel_range": _pixel_range,
    "axes": _axes,
    "skip_damaged": bool,
}
