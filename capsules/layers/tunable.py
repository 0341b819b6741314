"""Lets `capsules.tuned` speed a step up, while the layer that has it states only the equation."""

import functools
from collections.abc import Callable
from typing import Any

# Takes a step's arguments. Returns a faster function of them, or None for the plain one.
Chooser = Callable[..., Callable | None]

_choosers: dict[Callable, Chooser] = {}


def tunable(plain: Callable) -> Callable:
    """Marks a step that may be computed in another way, to the same numbers."""

    @functools.wraps(plain)
    def step(*arguments: Any) -> Any:
        tuned = _choosers[step](*arguments) if step in _choosers else None
        return (tuned or plain)(*arguments)

    return step


def chooses_for(step: Callable) -> Callable[[Chooser], Chooser]:
    """Names the one function that chooses the form of a `tunable` step."""
    return lambda chooser: _choosers.setdefault(step, chooser)
