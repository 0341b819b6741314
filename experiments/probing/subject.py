"""What figures are drawn from."""

import dataclasses
import functools
from typing import Any

import numpy as np

import data
from experiments.probing import probes
from experiments.probing.streaming import Outputs

_SHOWN = 10


@dataclasses.dataclass
class Subject:
    """A model, and what it makes of some test images.

    Attributes:
        stored: The images, before `preprocessing`.
        can_transform: Whether they are digits that the model can be shown warped.
        names_classes: Whether the model was trained to name these very classes.
        remarks: What the measures have to tell the user.
    """

    name: str
    step: int
    model: Any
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

    def shown(self) -> np.ndarray:
        """The indices of a few examples, of as many classes as possible."""
        order = np.arange(len(self.stored))
        if self.stored.labels is not None:
            _, firsts = np.unique(self.stored.labels, return_index=True, axis=0)
            order = np.concatenate([firsts, np.setdiff1d(order, firsts)])
        return order[:_SHOWN]

    def remark(self, text: str) -> None:
        self.remarks.append(f"{self.name}: {text}")
