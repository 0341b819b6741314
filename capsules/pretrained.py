"""The model that comes with the package."""

from pathlib import Path

import keras

from capsules.framed import FramedCaps
from capsules.framed.digits import CLASSIFIER_FILE
from capsules.framed.handwriting import cleaned

__all__ = ["CLASSIFIER_FILE", "MODEL_FILE", "cleaned", "load_pretrained"]

MODEL_FILE = Path(__file__).parent / "assets" / "digits.keras"


def load_pretrained() -> FramedCaps:
    """Returns a `FramedCaps` that was trained on upright MNIST digits, without labels.

    It encodes grey or colour images of any size, each of one digit on a plain ground.
    Its `classify` reads them, in photographs too.

    >>> import numpy as np
    >>> codes, poses = load_pretrained().encode(np.zeros((2, 28, 28)), return_pose=True)
    >>> poses.shape
    (2, 6)
    """
    return keras.models.load_model(MODEL_FILE, compile=False)
