"""Reads a batch in any of the forms that Keras passes on, and checks its values."""

from typing import Any

import keras
import tensorflow as tf

from capsules import checks
from capsules.ops import is_compiling

Tensors = dict[str, tf.Tensor]

_SINGULARS = {"image": "images", "label": "labels"}  # As tensorflow-datasets names them.


def unpack(data: Any) -> Tensors:
    """Images, (images, labels) or a dictionary, as a dictionary."""
    if isinstance(data, dict):
        return {_SINGULARS.get(key) or key: value for key, value in data.items()}
    images, labels, weights = keras.utils.unpack_x_y_sample_weight(data)
    if weights is not None:
        raise ValueError("This model takes no sample or class weights.")
    return {"images": images} if labels is None else {"images": images, "labels": labels}


def shape_of(x: Any) -> tuple | None:
    """The shape of the images in an array or a `tf.data.Dataset`, where it can be told."""
    spec = getattr(x, "element_spec", x)
    if isinstance(spec, dict):
        spec = spec.get("images", spec.get("image"))
    elif isinstance(spec, tuple):
        spec = spec[0]
    return (None, *spec.shape[1:]) if hasattr(spec, "shape") else None


def _require(holds: tf.Tensor, message: str) -> None:
    if not is_compiling():  # XLA drops assertions, with a warning for each.
        tf.debugging.Assert(tf.reduce_all(holds), [message])


def check_pixels(images: tf.Tensor) -> None:
    low, high = checks.PIXEL_RANGE
    _require((images >= low) & (images <= high), f"Pixels are out of range. {checks.PIXEL_RULE}")


def class_indices(batch: Tensors, classes: int) -> tf.Tensor:
    """The labels as [B], or as [B, objects] where the batch has the objects' `parts`."""
    if "labels" not in batch:
        raise ValueError("With these settings the model needs labels: fit(images, labels).")
    labels = tf.cast(batch["labels"], tf.float32)
    rule = f"Labels must be class indices from 0 to {classes - 1}, or one-hot rows."
    if labels.shape.rank == 2 and labels.shape[1] != 1 and "parts" not in batch:
        is_one_hot = (tf.reduce_max(labels, 1) == 1) & (tf.math.count_nonzero(labels, 1) == 1)
        _require(is_one_hot, rule)
        labels = tf.cast(tf.argmax(labels, axis=1), tf.float32)
    _require((labels >= 0) & (labels < classes) & (labels == tf.floor(labels)), rule)
    return tf.cast(labels, tf.int32)
