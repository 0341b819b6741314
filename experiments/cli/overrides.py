"""Flags that hold more than one value: sizes, and upstream's `name=value` lists."""

import difflib
import re
from collections.abc import Collection, Iterable
from typing import Any

from experiments.cli.errors import UserError


def _items(text: str) -> list[str]:
    """Splits at the commas that lie outside brackets."""
    return [item for item in re.split(r",(?![^\[(]*[\])])", text) if item.strip()]


def _value(text: str) -> Any:
    text = text.strip().strip("'\"")
    if text[:1] in ("[", "(") and text[-1] in "])":
        return tuple(_value(item) for item in text[1:-1].split(",") if item.strip())
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def parse_overrides(flag: str, text: str | None) -> dict[str, Any]:
    """Reads `a=1,b=true,c=[2,3]`."""
    settings = {}
    for item in _items(text or ""):
        name, _, value = (part.strip() for part in item.partition("="))
        if not value:
            raise UserError(f"--{flag} takes name=value,name=value; got {item!r}.")
        settings[name] = _value(value)
    return settings


def parse_values(flag: str, text: str) -> tuple[str, list[Any]]:
    """Reads `a=1,2,3` or `c=[2,3],[4]`."""
    name, _, values = text.partition("=")
    if not _items(values) or "=" in values:
        raise UserError(
            f"--{flag} takes one setting and its values, as in mask_gamma=3,6,12; got {text!r}. "
            "Repeat the flag for a second setting."
        )
    return name.strip(), [_value(item) for item in _items(values)]


def check_names(flag: str, settings: Iterable[str], known: Collection[str]) -> None:
    for name in settings:
        if name not in known:
            close = difflib.get_close_matches(name, known)
            cure = f"Did you mean {close[0]}?" if close else f"It knows {', '.join(known)}."
            raise UserError(f"--{flag} has no setting {name!r}. {cure}")


def parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(\d+)\s*(?:[x×,]\s*(\d+)\s*)?", text.lower())):
        raise UserError(f"--image_size={text} is no size. Write 32, or HEIGHTxWIDTH as in 32x48.")
    return int(match[1]), int(match[2] or match[1])
