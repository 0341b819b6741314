"""Passes any number of images through a model, in batches that fit in memory."""

from collections.abc import Callable, Sequence

import numpy as np
from tqdm import tqdm

import data
from capsules.base import ImageModel

Outputs = dict[str, np.ndarray]
# From images to features [N, F].
Extractor = Callable[[data.Split], np.ndarray]

_INFERENCE_BYTES = 3 * 2**30
_LARGEST_BATCH = 256
_MOST_VALUES = 2**22  # Of a batch's images, which are copied several times on their way in.


def batch_size_for(model: ImageModel, image_shape: Sequence[int]) -> int:
    """A batch that is large enough to be fast, and small enough for large images."""
    height, width, channels = image_shape
    one, none = (model.training_bytes((height, width, channels), size) for size in (1, 0))
    largest = min(_LARGEST_BATCH, _MOST_VALUES // (height * width * channels))
    return max(1, min(largest, _INFERENCE_BYTES // max(1, one - none)))


def activations(model: ImageModel, images: np.ndarray, names: Sequence[str]) -> Outputs:
    """The named outputs for [N, H, W, C]. `error` [N] is the reconstruction's, squared."""
    asked = ["reconstruction" if name == "error" else name for name in names]
    outputs = model.activations(images, asked, batch_size_for(model, images.shape[1:]))
    if "error" in names:
        outputs["error"] = np.square(outputs["reconstruction"] - images).sum((1, 2, 3))
    return {name: outputs[name] for name in names}


def encode(
    model: ImageModel,
    split: data.Split,
    names: Sequence[str],
    allocate: Callable[[str, tuple], np.ndarray] = lambda _, shape: np.empty(shape, np.float32),
) -> Outputs:
    """The `activations` of every image of a split, each at its own size."""
    results: Outputs = {}
    batch_size = batch_size_for(model, split.image_shape)
    with tqdm(total=len(split), desc="encoding", unit="image", leave=False, disable=None) as bar:
        for start in range(0, len(split), batch_size):
            for positions, images in split.by_size(slice(start, start + batch_size)):
                for name, value in activations(model, images, names).items():
                    if name not in results:
                        results[name] = allocate(name, (len(split), *value.shape[1:]))
                    results[name][positions] = value
                bar.update(len(images))
    return results
