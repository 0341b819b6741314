"""Sparse capsules behind a frame, with a search for the pose."""

from capsules.framed.frame import Frame
from capsules.framed.model import FramedCaps

__all__ = ["Frame", "FramedCaps"]
