"""Sparse unsupervised capsules (Rawlinson, Ahmed and Kowadlo, 2018) for Keras.

The names in `__all__` are the public interface. Importing the package registers its layers
and models with Keras, so that `keras.models.load_model` can open them.
"""

from capsules import optimizers as optimizers  # Saved models name them.
from capsules.classifier import CodeClassifier
from capsules.convnet import ConvNet
from capsules.efficient import EfficientCapsNet, SelfAttentionCaps
from capsules.em import MatrixCapsNet
from capsules.estimator import CapsuleTransformer
from capsules.framed import Frame, FramedCaps
from capsules.group import GroupCapsNet
from capsules.inputs.intake import Intake
from capsules.layers.boosting import Boosting
from capsules.layers.convolutional import ConvCaps
from capsules.layers.decoder import Decoder
from capsules.layers.latent import LatentCaps
from capsules.layers.losses import margin_loss, reconstruction_loss, spread_loss
from capsules.layers.ops import length, squash
from capsules.layers.primary import PrimaryCaps
from capsules.layers.sparsity import SparseMask, band_for
from capsules.model import SparseCaps
from capsules.pretrained import load_pretrained
from capsules.scae import StackedCaps
from capsules.transformer import CapsuleBlocks, TransformerCaps
from capsules.views import ViewCaps, ViewTransformer

__version__ = "0.2.0"

__all__ = [
    "Boosting",
    "CapsuleBlocks",
    "CapsuleTransformer",
    "CodeClassifier",
    "ConvCaps",
    "ConvNet",
    "Decoder",
    "EfficientCapsNet",
    "Frame",
    "FramedCaps",
    "GroupCapsNet",
    "Intake",
    "LatentCaps",
    "MatrixCapsNet",
    "PrimaryCaps",
    "SelfAttentionCaps",
    "SparseCaps",
    "SparseMask",
    "StackedCaps",
    "TransformerCaps",
    "ViewCaps",
    "ViewTransformer",
    "band_for",
    "length",
    "load_pretrained",
    "margin_loss",
    "reconstruction_loss",
    "spread_loss",
    "squash",
]
