"""What a model with labels takes and reports in `fit`: class weights, accuracy and metrics."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor, constant
from capsules.inputs import batches
from capsules.inputs.batches import Tensors
from capsules.layers import masks
from capsules.layers.losses import as_rows
from capsules.steps import Steps

_METRICS = ("metrics", "weighted_metrics")
_PRESENT = 0.5


def _is_right(targets: Tensor, probabilities: Tensor) -> Tensor:
    is_present = as_rows(targets, probabilities) > 0
    weakest = ops.min(ops.where(is_present, probabilities, np.inf), axis=1)
    weakest = ops.where(ops.any(is_present, axis=1), weakest, _PRESENT)
    rival = ops.max(ops.where(is_present, -np.inf, probabilities), axis=1)
    return ops.cast(weakest > rival, probabilities.dtype)


@keras.saving.register_keras_serializable(package="capsules")
class Accuracy(keras.metrics.MeanMetricWrapper):
    """The share of images whose classes all score above every other class.

    An image of no class is right if no probability reaches ½.
    """

    def __init__(self, is_asked_for: bool, name: str = "accuracy") -> None:
        super().__init__(_is_right, name=name)
        self.is_asked_for = is_asked_for
        self._direction = "up"  # Callbacks read it.

    def get_config(self) -> dict[str, Any]:
        return {"is_asked_for": self.is_asked_for, "name": self.name}


def _name_of(metric: Any) -> str:
    return getattr(metric, "name", None) or getattr(metric, "__name__", metric)


class Supervision(Steps):
    """The part of `ImageModel` that serves its labels."""

    _class_weights: np.ndarray | None = None

    def compile(self, optimizer: Any, **options: Any) -> None:
        if options.get("loss"):
            raise ValueError(f"{type(self).__name__} brings its own loss; pass none.")
        if any(isinstance(options.get(name), Mapping) for name in _METRICS):
            raise ValueError("Give the metrics as a list. They all look at the classes' scores.")
        # Keras's accuracy would look at only one of an image's labels.
        plain, weighted = (
            [Accuracy(True, each) if each in ("accuracy", "acc") else each for each in given]
            for given in (keras.tree.flatten(options.pop(name, None) or []) for name in _METRICS)
        )
        if (plain or weighted) and not self.can_classify:
            raise ValueError("Metrics compare classes, and with these settings the model has none.")
        if self.can_classify and "accuracy" not in map(_name_of, plain + weighted):
            plain.append(Accuracy(False))
        self._lists_accuracy = all(getattr(metric, "is_asked_for", True) for metric in plain)
        super().compile(
            optimizer, metrics=plain or None, weighted_metrics=weighted or None, **options
        )

    def _flatten_metrics_in_order(self, logs: Tensors) -> Any:
        """As in Keras, `evaluate` lists only the loss and the metrics that were asked for."""
        listed = {k: v for k, v in logs.items() if self._lists_accuracy or k != "accuracy"}
        return super()._flatten_metrics_in_order(listed)

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Tensors, sample_weight: Tensor | None = None
    ) -> Tensors:
        """Metrics get indices or rows, as the labels came, and each class's probability."""
        batch, scores = batches.unpack((x, y, sample_weight)), y_pred["scores"]
        probabilities = ops.softmax(scores) if self.scores_are_logits else scores
        targets = batches.class_indices(batch)
        if len(targets.shape) == 2 and targets.shape[1] != 1:
            targets = masks.multi_hot(targets, self.num_classes, scores.dtype)
        return super().compute_metrics(x, targets, probabilities, batch.get("sample_weight"))

    def _track(self, batch: Tensors, losses: Tensors, outputs: Tensors) -> Tensors:
        """Takes a step's results into the logs."""
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(losses["loss"])
        if self.can_classify:
            return self.compute_metrics(batch, None, outputs)
        return {"loss": tracker.result()}

    @contextlib.contextmanager
    def _weighing_classes(self, class_weight: Mapping[int, float] | None) -> Iterator[None]:
        """Keras would weigh an image by its first label, and only in some kinds of data set."""
        if class_weight is None:
            yield
            return
        if (classes := self.num_classes) is None:
            raise ValueError("class_weight needs labels, and with these settings none are used.")
        if not isinstance(class_weight, Mapping) or not set(class_weight) <= set(range(classes)):
            raise ValueError(
                f"class_weight must map class indices from 0 to {classes - 1} to weights; "
                f"got {class_weight!r}."
            )
        weights = [checks.number("class_weight", class_weight.get(n, 1)) for n in range(classes)]
        self._class_weights, self.train_function = np.array(weights), None
        try:
            yield
        finally:
            self._class_weights = self.train_function = None

    def _with_class_weights(self, batch: Tensors) -> Tensors:
        """An image weighs the mean of its classes' weights, or 1 if it has none."""
        if (weights := self._class_weights) is None:
            return batch
        rows = masks.multi_hot(batches.class_indices(batch), len(weights), "float32")
        excess = ops.sum(rows * (constant(weights, rows) - 1), axis=1)
        own = 1 + ops.divide_no_nan(excess, ops.sum(rows, axis=1))
        given = ops.reshape(ops.cast(batch.get("sample_weight", 1), "float32"), [-1])
        return batch | {"sample_weight": own * given}
