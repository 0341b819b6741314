"""Sparse capsules that learn, without labels, to give two views of an image one code."""

from capsules.views.model import ViewCaps
from capsules.views.transformer import ViewTransformer

__all__ = ["ViewCaps", "ViewTransformer"]
