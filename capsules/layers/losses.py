"""Losses, one value for each image, in the (y_true, y_pred) order that `compile` expects."""

import keras
from keras import ops

from capsules.backend import Tensor, require
from capsules.layers.ops import fits, widen


@keras.saving.register_keras_serializable(package="capsules")
def reconstruction_loss(images: Tensor, reconstructions: Tensor) -> Tensor:
    """The squared error summed over pixels: two [B, ...] → [B]."""
    reconstructions = widen(reconstructions)
    images = ops.reshape(ops.cast(images, reconstructions.dtype), ops.shape(reconstructions))
    errors = ops.square(images - reconstructions)
    return ops.sum(errors, axis=list(range(1, len(reconstructions.shape))))


@keras.saving.register_keras_serializable(package="capsules")
def margin_loss(targets: Tensor, lengths: Tensor) -> Tensor:
    """½·T·max(0, 0.9 − |v|)² + ¼·(1 − T)·max(0, |v| − 0.1)², averaged over the classes.

    Args:
        targets: Class indices [B], or T [B, classes] with 1 for each class that is present.
        lengths: |v| [B, classes].
    """
    lengths = widen(lengths)
    targets = as_rows(targets, lengths)
    too_short = targets * ops.square(ops.relu(0.9 - lengths))
    too_long = (1 - targets) * ops.square(ops.relu(lengths - 0.1))
    return ops.mean(too_short / 2 + too_long / 4, axis=-1)


@keras.saving.register_keras_serializable(package="capsules")
def spread_loss(targets: Tensor, activations: Tensor, margin: float | Tensor = 0.9) -> Tensor:
    """Σ max(0, margin − (a_t − a_j))² over each class t that is present and each j that is not.

    Args:
        targets: Class indices [B], or [B, classes] with 1 for each class that is present.
        activations: a [B, classes].
        margin: The lead that is enough.
    """
    a = widen(activations)
    targets = as_rows(targets, a)
    shortfall = ops.relu(ops.cast(margin, a.dtype) - (a[:, :, None] - a[:, None]))  # [B, t, j]
    return ops.sum(targets[:, :, None] * (1 - targets[:, None]) * shortfall**2, axis=[1, 2])


def label_rule(classes: int) -> str:
    return f"Labels must be class indices from 0 to {classes - 1}, or rows of 0 and 1."


def is_class(labels: Tensor, classes: int) -> Tensor:
    """Which of these floats are class indices."""
    return (labels >= 0) & (labels < classes) & (labels == ops.floor(labels))


def as_rows(targets: Tensor, scores: Tensor) -> Tensor:
    """Class indices, [B] or [B, 1], as one-hot rows like the scores. Rows stay as they are."""
    targets, classes = ops.cast(targets, scores.dtype), scores.shape[-1]
    if fits(targets.shape, scores.shape):
        return targets
    if not any(fits(targets.shape, (*scores.shape[:-1], *end)) for end in ([], [1])):
        shapes = f"{tuple(targets.shape)} for {tuple(scores.shape)}"
        raise ValueError(f"{label_rule(classes)} Got the shape {shapes}.")
    require(is_class(targets, classes), label_rule(classes))
    indices = ops.reshape(ops.cast(targets, "int32"), ops.shape(scores)[:-1])
    return ops.one_hot(indices, classes, dtype=scores.dtype)


def _softmax_loss(targets: Tensor, logits: Tensor) -> Tensor:
    return -ops.sum(targets * ops.log_softmax(logits), axis=-1)


def _sigmoid_loss(targets: Tensor, logits: Tensor) -> Tensor:
    # Upstream halves the targets.
    return ops.mean(ops.binary_crossentropy(targets / 2, logits, from_logits=True), axis=-1)


CLASS_LOSSES = {"margin": margin_loss, "softmax": _softmax_loss, "sigmoid": _sigmoid_loss}
