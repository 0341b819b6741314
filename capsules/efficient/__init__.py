"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021)."""

from capsules.efficient.layers import DepthwiseCaps, SelfAttentionCaps, exponential_squash
from capsules.efficient.model import EfficientCapsNet
from capsules.efficient.published import load_smallnorb

__all__ = [
    "DepthwiseCaps",
    "EfficientCapsNet",
    "SelfAttentionCaps",
    "exponential_squash",
    "load_smallnorb",
]
