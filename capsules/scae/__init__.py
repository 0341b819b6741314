"""The stacked capsule autoencoder (Kosiorek, Sabour, Teh and Hinton, 2019), and its layers."""

from capsules.scae.model import StackedCaps
from capsules.scae.objects import ObjectCaps, explain_parts
from capsules.scae.parts import PartCaps
from capsules.scae.sets import SetTransformer
from capsules.scae.templates import Templates
from capsules.scae.wholes import WholeCaps

__all__ = [
    "ObjectCaps",
    "PartCaps",
    "SetTransformer",
    "StackedCaps",
    "Templates",
    "WholeCaps",
    "explain_parts",
]
