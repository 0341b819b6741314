"""Reads a batch in any of the forms that Keras passes on, and checks its values."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from capsules import checks
from capsules.layers.losses import checked_indices, label_rule
from capsules.layers.ops import require

Tensors = dict[str, tf.Tensor]

_SAMPLE_IMAGES, _SAMPLE_VALUES = 1024, 2**25
_SINGULARS = {"image": "images", "label": "labels"}  # As tensorflow-datasets names them.


def unpack(data: Any) -> Tensors:
    """Images, (images, labels), (images, labels, weights) or a dictionary, as a dictionary."""
    if isinstance(data, dict):
        return {_SINGULARS.get(key) or key: value for key, value in data.items()}
    images, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
    given = {"labels": labels, "sample_weight": weights}
    batch = unpack(images) if isinstance(images, dict) else {"images": images}
    return batch | {name: value for name, value in given.items() if value is not None}


def with_weights(x: Any, sample_weight: Any) -> Any:
    """Puts the weights beside the images, since Keras drops those that come without labels."""
    if sample_weight is None:
        return x
    batch = unpack(x) if isinstance(x, dict) else {"images": x}
    if not hasattr(batch["images"], "shape"):
        raise ValueError("A data set carries its own weights, as sample_weight in a dictionary.")
    weights = np.asarray(sample_weight, np.float32)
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
    weights = tf.reshape(batch["sample_weight"], [-1])
    return {name: loss * tf.cast(weights, loss.dtype) for name, loss in losses.items()}


def in_one_pass(source: Any) -> Iterable[Any] | None:
    """The batches of a data set, once each and in order. None for anything that is no data set."""
    if isinstance(source, tf.data.Dataset):
        if source.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError("The data set repeats for ever. Encode a finite one.")
        return source
    if not isinstance(source, keras.utils.PyDataset):
        return None
    if source.num_batches is None:
        raise ValueError("The data set repeats for ever. Encode a finite one.")
    if getattr(source, "shuffle", False):
        raise ValueError(
            "The iterator shuffles, so its codes would not match its files. Pass shuffle=False."
        )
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
    else:
        stream = x if isinstance(checks.not_a_stream(x), tf.data.Dataset) else [x]
    pieces: list[np.ndarray] = []
    for batch in stream:
        images = np.asarray(unpack(batch)["images"])
        wanted = sample_size(images.shape[1:])
        pieces.append(images[:: max(1, len(images) // wanted)])
        if sum(map(len, pieces)) >= wanted:
            break
    return np.concatenate(pieces)


def check_pixels(images: tf.Tensor) -> None:
    low, high = checks.PIXEL_RANGE
    require((images >= low) & (images <= high), f"Pixels are out of range. {checks.PIXEL_RULE}")


def class_indices(batch: Tensors, classes: int) -> tf.Tensor:
    """The labels as [B], or as [B, objects] where the batch has the objects' `parts`."""
    if "labels" not in batch:
        raise ValueError("With these settings the model needs labels: fit(images, labels).")
    labels = tf.cast(batch["labels"], tf.float32)
    if labels.shape.rank == 2 and labels.shape[1] != 1 and "parts" not in batch:
        is_one_hot = (tf.reduce_max(labels, 1) == 1) & (tf.math.count_nonzero(labels, 1) == 1)
        require(is_one_hot, label_rule(classes))
        labels = tf.cast(tf.argmax(labels, axis=1), tf.float32)
    return checked_indices(labels, classes)
