"""The capsule transformer: attention routing whose weights are shared over positions."""

from capsules.transformer.layers import CapsuleBlocks
from capsules.transformer.model import TransformerCaps

__all__ = ["CapsuleBlocks", "TransformerCaps"]
