"""Length and squash, with finite values and gradients at zero, and what all layers share."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from capsules.devices import is_compiling


def widen(x: tf.Tensor) -> tf.Tensor:
    """Casts half precision up to float32, and leaves wider types as they are."""
    x = tf.convert_to_tensor(x)
    return x if x.dtype == tf.float64 else tf.cast(x, tf.float32)


def _as_layer(function: Callable, vectors: keras.KerasTensor, **arguments: Any) -> Any:
    """Lets a function take part in a functional model, and be saved with it."""
    return keras.layers.Lambda(function, arguments=arguments, dtype=keras.config.floatx())(vectors)


@keras.saving.register_keras_serializable(package="capsules")
def length(vectors: tf.Tensor, axis: int = -1, keepdims: bool = False) -> tf.Tensor:
    """Returns the Euclidean length |v| along `axis`. Its gradient at v = 0 is 0."""
    if isinstance(vectors, keras.KerasTensor):
        return _as_layer(length, vectors, axis=axis, keepdims=keepdims)
    squared = tf.reduce_sum(tf.square(widen(vectors)), axis, keepdims=keepdims)
    is_zero = tf.equal(squared, 0)
    # The root must never see the zero: masking its result alone leaves a NaN gradient.
    root = tf.sqrt(tf.where(is_zero, tf.ones_like(squared), squared))
    return tf.where(is_zero, tf.zeros_like(root), root)


@keras.saving.register_keras_serializable(package="capsules")
def squash(vectors: tf.Tensor, axis: int = -1) -> tf.Tensor:
    """Returns s·|s| / (1 + |s|²): the same direction, with a length below 1."""
    if isinstance(vectors, keras.KerasTensor):
        return _as_layer(squash, vectors, axis=axis)
    vectors = widen(vectors)
    norm = length(vectors, axis, keepdims=True)
    return vectors * (norm / (1 + tf.square(norm)))


def require(holds: tf.Tensor, message: str) -> None:
    """Stops the graph with this message, unless every element is true."""
    if not is_compiling():  # XLA drops assertions, with a warning for each.
        tf.debugging.Assert(tf.reduce_all(holds), [message])


def layers_in(model: keras.Layer, kind: type) -> list[Any]:
    """Every layer of a kind in a model, however deeply it is nested."""
    # Keras has no public walk that also enters layers which are not models.
    return [layer for layer in model._flatten_layers() if isinstance(layer, kind)]
