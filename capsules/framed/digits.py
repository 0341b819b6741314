"""Reads digits with the packaged model: clean the picture, encode it, and classify the code."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from capsules import checks
from capsules.backend import to_numpy
from capsules.base import ImageModel
from capsules.classifier import CodeClassifier
from capsules.framed.handwriting import SHAPE, cleaned

CLASSIFIER_FILE = Path(__file__).parents[1] / "assets" / "digits_classifier.npz"

_MOST_CHANNELS = 4


def probabilities(model: ImageModel, images: Any, batch_size: int) -> np.ndarray:
    """[N, 10]. A picture with no ink gets about a tenth for each digit."""
    with np.load(CLASSIFIER_FILE) as stored:
        if stored["model"] != model.weights_digest():
            raise ValueError(
                "Only the unchanged model of load_pretrained() reads digits. "
                "Fit a capsules.CodeClassifier to this one's codes."
            )
    if isinstance(images, str | os.PathLike | Image.Image):
        raise ValueError("Give a list of images, even for one.")
    digits = [cleaned(_pixels(image)) for image in checks.not_a_stream(images)]
    codes = model.encode(np.array(digits, np.float32).reshape(-1, *SHAPE), batch_size)
    return CodeClassifier.load(CLASSIFIER_FILE).probabilities(codes)


def _pixels(image: Any) -> np.ndarray:
    """Floats [H, W, C] in [0, 1], from an array, a Pillow image or a path."""
    if isinstance(image, str | os.PathLike):
        with Image.open(image) as opened:
            return _pixels(opened)
    if isinstance(image, Image.Image):
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):  # Converting would clip it, and it may fill only 12 bits.
            deep = np.asarray(image, np.float32)[..., None]
            return deep / max(1, deep.max())
        image = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    image = np.atleast_3d(to_numpy(image))
    if image.shape[2] > _MOST_CHANNELS or min(image.shape[:2]) <= _MOST_CHANNELS:
        raise ValueError(
            "Each image must be [height, width] or [height, width, channels]. "
            "Give a list of images, even for one."
        )
    return checks.as_images(checks.not_binary(image[None]))[0]
