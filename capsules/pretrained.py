"""The models that come with the package."""

from pathlib import Path
from typing import Literal, overload

import keras

from capsules import checks
from capsules.base import ImageModel
from capsules.framed import FramedCaps
from capsules.framed.digits import CLASSIFIER_FILE
from capsules.framed.handwriting import cleaned
from capsules.model import SparseCaps

__all__ = ["CLASSIFIER_FILE", "DIGIT_READER", "MODEL_FILES", "cleaned", "load_pretrained"]

_ASSETS = Path(__file__).parent / "assets"
MODEL_FILES = {"framed": _ASSETS / "digits.keras", "sparse": _ASSETS / "sparse.keras"}
DIGIT_READER = "framed"  # The default, which `cleaned` and `CLASSIFIER_FILE` are made for.


@overload
def load_pretrained(name: Literal["framed"] = ...) -> FramedCaps: ...
@overload
def load_pretrained(name: Literal["sparse"]) -> SparseCaps: ...
@overload
def load_pretrained(name: str) -> ImageModel: ...
def load_pretrained(name: str = DIGIT_READER) -> ImageModel:
    """Returns a model that was trained on upright MNIST digits, without labels.

    `"framed"` is a `FramedCaps`. It encodes grey or colour images of any size, each of one digit
    on a plain ground. Its `classify` reads them, in photographs too.

    >>> import numpy as np
    >>> codes, poses = load_pretrained().encode(np.zeros((2, 28, 28)), return_pose=True)
    >>> poses.shape
    (2, 6)

    `"sparse"` is a `SparseCaps` that follows the paper's method at a smaller width. It is for
    light digits on black, at MNIST's scale.

    >>> load_pretrained("sparse").image_shape
    (40, 40, 1)
    """
    path = MODEL_FILES[checks.one_of("name", name, tuple(MODEL_FILES))]
    return keras.models.load_model(path, compile=False)
