"""Turns named data sets and users' files into ordered splits and `tf.data` pipelines.

Importing this package does not import TensorFlow.
"""

from data.affine import AffineTransforms, affine_digits, warp
from data.affnist import find_affnist
from data.errors import DataError
from data.identities import identities
from data.loading import load
from data.pipeline import training_batches
from data.preprocessing import Preprocessing
from data.rotated import rotate, rotated_digits
from data.source import Source
from data.split import Split

__all__ = [
    "AffineTransforms",
    "DataError",
    "Preprocessing",
    "Source",
    "Split",
    "affine_digits",
    "find_affnist",
    "identities",
    "load",
    "rotate",
    "rotated_digits",
    "training_batches",
    "warp",
]
