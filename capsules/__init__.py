"""Sparse unsupervised capsules (Rawlinson, Ahmed and Kowadlo, 2018) for Keras.

The names in `__all__` are the public interface. Importing the package registers its layers
and models with Keras, so that `keras.models.load_model` can open them.
"""

from capsules.callbacks import Boosting
from capsules.convnet import ConvNet
from capsules.decoder import Decoder
from capsules.em import MatrixCapsNet
from capsules.estimator import CapsuleTransformer
from capsules.framed import FramedCaps
from capsules.frames import Frame
from capsules.group import GroupCapsNet
from capsules.latent import LatentCaps
from capsules.losses import margin_loss, reconstruction_loss, spread_loss
from capsules.model import SparseCaps
from capsules.ops import length, squash
from capsules.pretrained import load_pretrained
from capsules.primary import PrimaryCaps
from capsules.sparsity import SparseMask, band_for

__all__ = [
    "Boosting",
    "CapsuleTransformer",
    "ConvNet",
    "Decoder",
    "Frame",
    "FramedCaps",
    "GroupCapsNet",
    "LatentCaps",
    "MatrixCapsNet",
    "PrimaryCaps",
    "SparseCaps",
    "SparseMask",
    "band_for",
    "length",
    "load_pretrained",
    "margin_loss",
    "reconstruction_loss",
    "spread_loss",
    "squash",
]
