"""Group equivariant capsules (Lenssen, Fey and Libuschewski, 2018).

The names in `__all__` are the public interface.
"""

from capsules.group.aggregation import GroupCaps
from capsules.group.convolution import PoseConv
from capsules.group.decoder import PoseDecoder
from capsules.group.groups import SO2, SO3, Group, Product, Translations
from capsules.group.model import GroupCapsNet
from capsules.group.routing import GroupRouting
from capsules.group.sobel import SobelCaps

__all__ = [
    "SO2",
    "SO3",
    "Group",
    "GroupCaps",
    "GroupCapsNet",
    "GroupRouting",
    "PoseConv",
    "PoseDecoder",
    "Product",
    "SobelCaps",
    "Translations",
]
