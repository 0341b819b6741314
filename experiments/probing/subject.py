"""What figures are drawn from."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import data
from data.source import Family
from experiments.probing import probes
from experiments.probing.streaming import Outputs

_SHOWN = 10


@dataclasses.dataclass
class Subject:
    """A model, and what it makes of some test images.

    Attributes:
        untrained_model: Makes the same network with its starting weights.
        stored: The images, before `preprocessing`.
        can_transform: Whether they are digits that the model can be shown warped.
        names_classes: Whether the model was trained to name these very classes.
        remarks: What the measures have to tell the user.
    """

    name: str
    step: int
    model: Any
    untrained_model: Callable[[], Any]
    source: data.Source
    stored: data.Split
    preprocessing: data.Preprocessing
    can_transform: bool
    names_classes: bool
    remarks: list[str] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def images(self) -> np.ndarray:
        return self.preprocessing.apply(self.stored).read(slice(None))

    @functools.cached_property
    def outputs(self) -> Outputs:
        return probes.outputs_of(self.model, self.images)

    @property
    def caption(self) -> str:
        return f"{self.name}, step {self.step:,}"

    @property
    def which_images(self) -> str:
        kind = "images" if self.source.why_unscored else "held-out images"
        return f"{len(self.stored):,} {kind} of {self.source.name}"

    @property
    def counted(self) -> str:
        """Which images a figure counts, unless it says otherwise."""
        place = "centred" if self.source.family is Family.MNIST else "not shifted"
        return f"{self.which_images}, {place}"

    def warped(self, amount: float, *parameters: str) -> np.ndarray:
        """The digits as the model takes them, with these `AffineTransforms` fields at `amount`."""
        identity = data.AffineTransforms(*np.array([0.0, 0, 1, 1, 0, 0]))
        transform = dataclasses.replace(identity, **dict.fromkeys(parameters, np.array(amount)))
        images = data.warp(self.stored.read(slice(None)), transform)
        return 1 - images if self.preprocessing.invert else images

    def shown(self) -> np.ndarray:
        """The indices of a few examples, of as many classes as possible."""
        order = np.arange(len(self.stored))
        if self.stored.labels is not None:
            _, firsts = np.unique(self.stored.labels, return_index=True, axis=0)
            order = np.concatenate([firsts, np.setdiff1d(order, firsts)])
        return order[:_SHOWN]

    def remark(self, text: str) -> None:
        self.remarks.append(f"{self.name}: {text}")
