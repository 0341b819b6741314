"""A model's steps under PyTorch."""

import contextlib
from typing import Any

import keras
import torch

from capsules.inputs.batches import Tensors, unpack

_OWN_OPTIMIZERS = "keras.src.backend.torch.optimizers"


def _on_device(data: Any) -> Tensors:
    """Keras leaves the batches of a `DataLoader` on the CPU."""
    return {
        name: keras.ops.convert_to_tensor(value) if torch.is_tensor(value) else value
        for name, value in unpack(data).items()
    }


class Steps(keras.Model):
    def _placing_weights(self) -> contextlib.AbstractContextManager:
        return contextlib.nullcontext()

    def _fetch_weights(self) -> None:
        """The variables always hold them."""

    def _call_impl(self, *arguments: Any, **options: Any) -> Any:
        """PyTorch would call `forward`, by which it means Keras's method and not the model's."""
        return keras.Layer.forward(self, *arguments, **options)

    def get_compile_config(self) -> dict[str, Any] | None:
        """Keras would name PyTorch's own form of the optimizer, which no other backend can run."""

        def made_public(value: Any) -> Any:
            is_own = isinstance(value, str) and value.startswith(_OWN_OPTIMIZERS)
            return "keras.optimizers" if is_own else value

        return keras.tree.map_structure(made_public, super().get_compile_config())

    def train_step(self, data: Any) -> Tensors:
        batch = self._checked(_on_device(data))
        # Among several processes, only a call through Keras's wrapper shares the gradients.
        losses, outputs = self._measure(batch, training=True, through=self.ddp_model)
        self.zero_grad()
        self.optimizer.scale_loss(losses["loss"].mean()).backward()
        weights = self.trainable_weights
        with torch.no_grad():
            self.optimizer.apply([weight.value.grad for weight in weights], weights)
            return self._track(self._with_class_weights(batch), losses, outputs)

    def test_step(self, data: Any) -> Tensors:
        batch = self._checked(_on_device(data))
        return self._track(batch, *self._measure(batch, training=False))

    def predict_step(self, data: Any) -> Tensors:
        return self(self._checked(data, needs_labels=False)["images"], training=False)

    @torch.no_grad()
    def _infer(self, images: torch.Tensor, names: tuple[str, ...], is_full: bool) -> Tensors:
        outputs = self.forward(images)
        return {name: outputs[name] for name in names}
