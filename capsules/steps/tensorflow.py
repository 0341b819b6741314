"""A model's steps under TensorFlow, which alone has the tuned forms."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from capsules import tuned
from capsules.inputs import batches
from capsules.inputs.batches import Tensors


class Steps(keras.Model):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._inference_function = functools.cache(self._trace_inference)

    def _placing_weights(self) -> AbstractContextManager:
        return self.distribute_strategy.scope()

    def _fetch_weights(self) -> None:
        """The variables always hold them."""

    def learn(self, data: Any) -> tuple[Tensors, Tensors]:
        """Takes one optimizer step on this replica's batch.

        Returns:
            The losses [B] and the outputs, both from before the update.
        """
        batch = self._checked(data)
        with tf.GradientTape() as tape, tuned.fusing_allowed():
            losses, outputs = self._measure(batch, training=True)
            # The optimizer sums gradients over replicas, so this divides by the global batch.
            loss = self.optimizer.scale_loss(tf.nn.compute_average_loss(losses["loss"]))
        weights = self.trainable_weights
        gradients = tape.gradient(loss, weights)
        # The graph optimiser can otherwise update a weight before a `stop_gradient` has read it.
        with tf.control_dependencies([loss]):
            self.optimizer.apply_gradients(zip(gradients, weights, strict=True))
        return losses, outputs

    def train_step(self, data: Any) -> Tensors:
        losses, outputs = self.learn(data)
        return self._track(self._with_class_weights(batches.unpack(data)), losses, outputs)

    def test_step(self, data: Any) -> Tensors:
        batch = self._checked(data)
        return self._track(batch, *self._measure(batch, training=False))

    def predict_step(self, data: Any) -> Tensors:
        return self(self._checked(data, needs_labels=False)["images"], training=False)

    @tuned.fusing_allowed()
    def _infer(self, images: tf.Tensor, names: tuple[str, ...], is_full: bool) -> Tensors:
        # Only full batches, or every length of input would be compiled anew.
        is_known = is_full and tuned.gains_from_known_batch(self, len(images))
        sides = (None, None) if self.takes_any_size and not is_known else images.shape[1:3]
        batch_shape = (len(images) if is_known else None, *sides, images.shape[3])
        return self._inference_function(names, batch_shape)(images)

    def _trace_inference(
        self, names: tuple[str, ...], batch_shape: tuple[int | None, ...]
    ) -> Callable[[tf.Tensor], Tensors]:
        signature = [tf.TensorSpec(batch_shape, self.variable_dtype)]

        @tf.function(input_signature=signature, autograph=False)
        def infer(images: tf.Tensor) -> Tensors:
            outputs = self.forward(images)
            return {name: outputs[name] for name in names}

        return infer
