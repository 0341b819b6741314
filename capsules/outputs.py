"""How a model declares what it says of an image, and the outputs that several models share."""

import enum
from typing import NamedTuple


class Role(enum.Enum):
    """Where an output goes. `activations` gives those of every role."""

    CODE = enum.auto()  # Describes the image: `encode` writes it, and an export returns it.
    SCORES = enum.auto()  # An export returns it.
    DETAIL = enum.auto()  # Calling the model gives it, as it does those above.
    BULKY = enum.auto()  # Too large for `predict` to gather.


class Output(NamedTuple):
    """One output. `axes` names those that follow the batch, with commas between."""

    axes: str
    meaning: str
    role: Role = Role.DETAIL


LATENT = Output("capsules, atoms", "The code, unmasked.", Role.CODE)
RECONSTRUCTION = Output("height, width, channels", "The image as the model draws it.")
