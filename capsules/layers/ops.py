"""Length and squash, with finite values and gradients at zero, and what all layers share."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from capsules.backend import WIDEST_FLOAT, Tensor, dtype_of
from capsules.layers.tunable import tunable


def widen(x: Tensor) -> Tensor:
    """Casts half precision up to float32, and leaves wider types as they are."""
    x = ops.convert_to_tensor(x)
    return x if dtype_of(x) == "float64" else ops.cast(x, "float32")


def _as_layer(function: Callable, vectors: keras.KerasTensor, **arguments: Any) -> Any:
    """Lets a function take part in a functional model, and be saved with it."""
    return keras.layers.Lambda(function, arguments=arguments, dtype=keras.config.floatx())(vectors)


@keras.saving.register_keras_serializable(package="capsules")
def length(vectors: Tensor, axis: int = -1, keepdims: bool = False) -> Tensor:
    """Returns the Euclidean length |v| along `axis`. Its gradient at v = 0 is 0."""
    if isinstance(vectors, keras.KerasTensor):
        return _as_layer(length, vectors, axis=axis, keepdims=keepdims)
    squared = ops.sum(ops.square(widen(vectors)), axis, keepdims=keepdims)
    is_zero = ops.equal(squared, 0)
    # The root must never see the zero: masking its result alone leaves a NaN gradient.
    root = ops.sqrt(ops.where(is_zero, ops.ones_like(squared), squared))
    return ops.where(is_zero, ops.zeros_like(root), root)


@keras.saving.register_keras_serializable(package="capsules")
def squash(vectors: Tensor, axis: int = -1) -> Tensor:
    """Returns s·|s| / (1 + |s|²): the same direction, with a length below 1."""
    if isinstance(vectors, keras.KerasTensor):
        return _as_layer(squash, vectors, axis=axis)
    vectors = widen(vectors)
    norm = length(vectors, axis, keepdims=True)
    return vectors * (norm / (1 + ops.square(norm)))


@tunable
def cos_and_sin(angles: Tensor) -> tuple[Tensor, Tensor]:
    return ops.cos(angles), ops.sin(angles)


def fits(shape: Sequence[int | None], other: Sequence[int | None]) -> bool:
    """Whether two shapes agree wherever both are known."""
    pairs = zip(shape, other, strict=False)
    return len(shape) == len(other) and all(a == b or None in (a, b) for a, b in pairs)


def layers_in(model: keras.Layer, kind: type) -> list[Any]:
    """Every layer of a kind in a model, however deeply it is nested."""
    # Keras has no public walk that also enters layers which are not models.
    return [layer for layer in model._flatten_layers() if isinstance(layer, kind)]


def first_largest(x: Tensor) -> Tensor:
    """The argmax of [B, n, …] along n. TFLite cannot convert Keras's own."""
    index = ops.reshape(ops.arange(x.shape[1]), [-1] + [1] * (len(x.shape) - 2))
    is_largest = x == ops.max(x, axis=1, keepdims=True)
    return ops.min(ops.where(is_largest, index, x.shape[1] - 1), axis=1)


@tunable
def widest(x: Tensor) -> Tensor:
    """In the widest floats that there are."""
    return ops.cast(x, WIDEST_FLOAT)


@tunable
def read_out(linear: keras.layers.Dense, masked: Tensor) -> Tensor:
    """A linear map of masked capsules [B, L·D], most of which are faint: [B, units]."""
    return linear(masked)
