"""The paper's convolutional baseline."""

from capsules.convnet.model import ConvNet

__all__ = ["ConvNet"]
