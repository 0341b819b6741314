"""Reads the weights that the authors of Efficient-CapsNet published for smallNORB."""

import os
from typing import Any

import h5py

from capsules import checks
from capsules.efficient.hparams import SMALLNORB
from capsules.efficient.model import EfficientCapsNet

_SHAPE = (48, 48, 2)
_CONVS = ("conv2d_4", "conv2d_5", "conv2d_6", "conv2d_7")
_NORMS = tuple(f"instance_normalization{suffix}" for suffix in ("", "_1", "_2", "_3"))


def load_smallnorb(path: str | os.PathLike, images: Any) -> EfficientCapsNet:
    """Their classifier, without its decoder. It takes the middle 48×48 of pairs resized to 64×64.

    Args:
        path: Their HDF5 file.
        images: The set's stereo pairs [N, H, W, 2], before any resizing or cropping. They give
            the mean and the deviation of each camera, which the file lacks.
    """
    model = EfficientCapsNet(num_classes=5, remake=False, **SMALLNORB)
    model.build((None, *_SHAPE))
    if (images := checks.as_images(images)).shape[3] != _SHAPE[2] or not len(images):
        raise ValueError(f"The authors' model takes stereo pairs [N, H, W, 2]; got {images.shape}.")
    model.standardizer.adapt(images)
    sources = [
        *zip(model.stem.convs, _CONVS, strict=True),
        *zip(model.stem.norms, _NORMS, strict=True),
        (model.primary_caps, "conv2d_8"),
    ]
    names = {f"{name}/{w.name}": w for layer, name in sources for w in layer.weights}
    names |= {"digit_caps/W": model.class_caps.kernel, "digit_caps/b": model.class_caps.prior}
    with h5py.File(path) as file:
        for name, weight in names.items():
            if (key := f"CapsNet/{name}:0") not in file:
                raise ValueError(f"{path} is not the authors' smallNORB file: it lacks {key}.")
            weight.assign(file[key][()].reshape(weight.shape))
    return model
