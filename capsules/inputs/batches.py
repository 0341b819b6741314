"""Reads a batch in any of the forms that Keras passes on, and checks its values."""

import math
import types
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor, dtype_of, require, to_numpy
from capsules.layers.losses import is_class

Tensors = dict[str, Tensor]

_SAMPLE_IMAGES, _SAMPLE_VALUES = 1024, 2**25
_SINGULARS = {"image": "images", "label": "labels"}  # As tensorflow-datasets names them.
_ENDLESS = -1  # The cardinality of a `tf.data.Dataset` that repeats.
_SHUFFLES = "The iterator shuffles, so its codes would not match its files. Pass shuffle=False."


# Either may feed any backend, and neither library need be installed.
def _is_tf_dataset(x: Any) -> bool:
    return hasattr(x, "cardinality")


def _is_torch_loader(x: Any) -> bool:
    return hasattr(x, "batch_sampler")


def unpack(data: Any) -> Tensors:
    """Images, (images, labels), (images, labels, weights) or a dictionary, as a dictionary."""
    if isinstance(data, dict):
        return {_SINGULARS.get(key) or key: value for key, value in data.items()}
    images, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
    given = {"labels": labels, "sample_weight": weights}
    batch = unpack(images) if isinstance(images, dict) else {"images": images}
    return batch | {name: value for name, value in given.items() if value is not None}


def in_tuples(x: Any) -> Any:
    """Keras wants a tuple from a generator, where any other data set may give a bare batch."""
    if not isinstance(x, types.GeneratorType):
        return x
    return (batch if isinstance(batch, tuple) else (batch,) for batch in x)


def with_weights(x: Any, sample_weight: Any) -> Any:
    """Puts the weights beside the images, since Keras drops those that come without labels."""
    if sample_weight is None:
        return x
    batch = unpack(x) if isinstance(x, dict) else {"images": x}
    if not hasattr(batch["images"], "shape"):
        raise ValueError("A data set carries its own weights, as sample_weight in a dictionary.")
    weights = to_numpy(sample_weight).astype(np.float32)
    if (
        weights.shape != (len(batch["images"]),)
        or not (np.isfinite(weights) & (weights >= 0)).all()
    ):
        raise ValueError(
            f"sample_weight must hold a number of at least 0 for each of the "
            f"{len(batch['images'])} images; got shape {weights.shape}."
        )
    return batch | {"sample_weight": weights}


def weighted(losses: Tensors, batch: Tensors) -> Tensors:
    """Losses [B], each times its image's weight if the batch has weights."""
    if "sample_weight" not in batch:
        return losses
    weights = ops.reshape(batch["sample_weight"], [-1])
    return {name: loss * ops.cast(weights, loss.dtype) for name, loss in losses.items()}


def in_one_pass(source: Any) -> Iterable[Any] | None:
    """The batches of a data set, once each and in order. None for anything that is no data set."""
    if _is_tf_dataset(source):
        if source.cardinality() == _ENDLESS:
            raise ValueError("The data set repeats for ever. Encode a finite one.")
        return source
    if _is_torch_loader(source):
        if "Random" in type(source.sampler).__name__:
            raise ValueError(_SHUFFLES)
        return source
    if not isinstance(source, keras.utils.PyDataset):
        return None
    if source.num_batches is None:
        raise ValueError("The data set repeats for ever. Encode a finite one.")
    if getattr(source, "shuffle", False):
        raise ValueError(_SHUFFLES)
    return (source[index] for index in range(source.num_batches))


def shape_of(x: Any) -> tuple | None:
    """The shape of the images in an array or a `tf.data.Dataset`, where it can be told."""
    spec = getattr(x, "element_spec", x)
    if isinstance(spec, dict):
        spec = spec.get("images", spec.get("image"))
    elif isinstance(spec, tuple):
        spec = spec[0]
    return (None, *spec.shape[1:]) if hasattr(spec, "shape") else None


def sample_size(image_shape: Sequence[int]) -> int:
    """How many such images make a fair mean, and fit in memory."""
    return max(1, min(_SAMPLE_IMAGES, _SAMPLE_VALUES // math.prod(image_shape)))


def sample_of(x: Any) -> np.ndarray:
    """Some images from all over an array, or from the start of a data set."""
    if isinstance(x, keras.utils.PyDataset):
        stream: Iterable = map(x.__getitem__, range(x.num_batches or _SAMPLE_IMAGES))
    elif isinstance(x, types.GeneratorType):
        stream = x
    else:
        stream = x if _is_tf_dataset(checks.not_a_stream(x)) or _is_torch_loader(x) else [x]
    pieces: list[np.ndarray] = []
    for batch in stream:
        images = to_numpy(unpack(batch)["images"])
        wanted = sample_size(images.shape[1:])
        pieces.append(images[:: max(1, len(images) // wanted)])
        if sum(map(len, pieces)) >= wanted:
            break
    return np.concatenate(pieces)


def as_floats(images: Any, dtype: str) -> Tensor:
    """[B, H, W, C] or [B, H, W] → floats [B, H, W, C]. Whole numbers are out of 255."""
    images = ops.convert_to_tensor(images)
    is_whole = "int" in dtype_of(images)
    images = ops.cast(images, dtype) / 255 if is_whole else ops.cast(images, dtype)
    return images[..., None] if len(images.shape) == 3 else images


def check_pixels(images: Tensor) -> None:
    if dtype_of(images) != "uint8":
        images, (low, high) = as_floats(images, "float32"), checks.PIXEL_RANGE
        rule = f"Pixels are out of range. {checks.PIXEL_RULE}"
        require((images >= low) & (images <= high), rule)


def _has_rows(batch: Tensors) -> bool:
    shape = batch["labels"].shape
    return len(shape) == 2 and shape[1] != 1 and "parts" not in batch


def class_indices(batch: Tensors) -> Tensor:
    """The labels as [B] or [B, objects]. In a row of 0 and 1, each 0 becomes −1, for no class."""
    labels = ops.cast(batch["labels"], "float32")
    if not _has_rows(batch):
        return labels
    return labels * ops.arange(1, ops.shape(labels)[1] + 1, dtype="float32") - 1


def are_classes(batch: Tensors, classes: int) -> Tensor:
    """Whether every label names one of so many classes."""
    if "labels" not in batch:
        raise ValueError("With these settings the model needs labels: fit(images, labels).")
    labels, are_known = (
        ops.cast(batch["labels"], "float32"),
        is_class(class_indices(batch), classes),
    )
    return ops.all((labels == 0) | ((labels == 1) & are_known) if _has_rows(batch) else are_known)
