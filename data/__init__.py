"""Turns named data sets and users' files into ordered splits and `tf.data` pipelines.

Importing this package does not import TensorFlow.
"""

from data.errors import DataError
from data.identities import identities
from data.loading import load
from data.named.affine import AffineTransforms, affine_digits, warp
from data.named.affnist import find_affnist
from data.named.rotated import rotate, rotated_digits
from data.reading import Reading
from data.source import Source
from data.split import Split
from data.stream.pipeline import training_arrays, training_batches
from data.stream.preprocessing import Preprocessing

__all__ = [
    "AffineTransforms",
    "DataError",
    "Preprocessing",
    "Reading",
    "Source",
    "Split",
    "affine_digits",
    "find_affnist",
    "identities",
    "load",
    "rotate",
    "rotated_digits",
    "training_arrays",
    "training_batches",
    "warp",
]
