"""A model's steps under JAX, where a step takes the values of all the variables and returns them.

A compiled step consumes those values, so an error inside it would lose the model. Each batch is
therefore checked on its way in.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import keras
from keras import ops
from keras.src.trainers.data_adapters.data_adapter_utils import PartialBatchList

from capsules.inputs import batches
from capsules.inputs.batches import Tensors

Values = list[jax.Array]


def _holding(variables: Sequence[list[keras.Variable]], state: Sequence[Values]) -> Any:
    """A scope in which each list of variables reads as, and writes to, its list of values."""
    pairs = zip(keras.tree.flatten(variables), keras.tree.flatten(state), strict=True)
    return keras.StatelessScope(list(pairs))


def _values(scope: keras.StatelessScope, variables: list[keras.Variable]) -> Values:
    return [scope.get_current_value(variable) for variable in variables]


class Steps(keras.Model):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._inference_function = jax.jit(self._stateless_outputs, static_argnames="names")

    def _placing_weights(self) -> contextlib.AbstractContextManager:
        return contextlib.nullcontext()

    def train_step(self, state: tuple, data: Tensors) -> tuple[Tensors, tuple]:
        trainable, others, moments, metrics = state
        variables = [
            self.trainable_variables,
            self.non_trainable_variables,
            self.optimizer.variables,
            self.metrics_variables,
        ]

        def objective(trainable: Values) -> tuple[jax.Array, tuple]:
            with _holding(variables, [trainable, others, moments, metrics]) as scope:
                losses, outputs = self._measure(data, training=True)
                loss = self.optimizer.scale_loss(losses["loss"].mean())
                logs = self._track(self._with_class_weights(data), losses, outputs)
            return loss, (logs, _values(scope, variables[1]), _values(scope, variables[3]))

        gradients, (logs, others, metrics) = jax.grad(objective, has_aux=True)(trainable)
        trainable, moments = self.optimizer.stateless_apply(moments, gradients, trainable)
        return logs, (trainable, others, moments, metrics)

    def test_step(self, state: tuple, data: Tensors) -> tuple[Tensors, tuple]:
        variables = [self.trainable_variables, self.non_trainable_variables, self.metrics_variables]
        counts = [ops.max(count) for count in data["step_counts"]]
        with _holding([*variables, self._step_counters()], [*state, counts]) as scope:
            logs = self._track(data, *self._measure(data, training=False))
        return logs, (*state[:2], _values(scope, self.metrics_variables))

    def predict_step(self, state: tuple, data: Tensors) -> tuple[Tensors, Values]:
        return self.stateless_call(*state, data["images"], training=False)

    def _step_counters(self) -> list[keras.Variable]:
        return [variable for variable in self.optimizer.variables if variable.name == "iteration"]

    def _with_step_counts(self, batch: Tensors) -> Tensors:
        """A loss may follow the step, and Keras gives a test step no state of the optimizer."""
        rows = len(batch["images"])  # Keras slices every entry, if it stacks batches.
        return batch | {"step_counts": [ops.full([rows], c.value) for c in self._step_counters()]}

    def _checking(self, run: Callable, needs_labels: bool, extend: Callable = dict) -> Callable:
        def checked(data: Any) -> Any:
            if isinstance(data, PartialBatchList):  # What is left at the end of an epoch.
                return PartialBatchList(map(one, data))
            if self.steps_per_execution == 1:
                return one(data)
            one(jax.tree.map(lambda stacked: stacked.reshape(-1, *stacked.shape[2:]), data))
            return extend(batches.unpack(data))

        def one(data: Any) -> Tensors:
            self._checked(data, needs_labels)
            return extend(batches.unpack(data))

        @functools.wraps(run)
        def run_checked(state: tuple, iterator: Iterator) -> Any:
            return run(state, map(checked, iterator))

        return run_checked

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            # JAX would know the method again, and reuse what it compiled for other class weights.
            self.__dict__["train_step"] = functools.partial(type(self).train_step, self)
            super().make_train_function(force)
            self.train_function: Any = self._checking(self.train_function, True)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            super().make_test_function(force)
            self.test_function: Any = self._checking(
                self.test_function, True, self._with_step_counts
            )

    def make_predict_function(self, force: bool = False) -> None:
        if force or self.predict_function is None:
            super().make_predict_function(force)
            self.predict_function: Any = self._checking(self.predict_function, False)

    def _purge_model_variables(self, *_: Any, **__: Any) -> None:
        """Keras would empty the variables here, and a refused first batch would leave them so."""

    def _fetch_weights(self) -> None:
        """A callback may need them in the middle of `fit`, which holds them apart."""
        self.state_sync()

    def _infer(self, images: jax.Array, names: tuple[str, ...], is_full: bool) -> Tensors:
        self._fetch_weights()
        return self._inference_function([v.value for v in self.variables], images, names=names)

    def _stateless_outputs(self, values: Values, images: jax.Array, names: tuple) -> Tensors:
        with _holding([self.variables], [values]):
            outputs = self.forward(images)
        return {name: outputs[name] for name in names}
