"""Routing by agreement over any group."""

from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.group.groups import SO2, Group, Pose, total
from capsules.layers.ops import widen

WEIGHTINGS = ("linear", "sigmoid")


@keras.saving.register_keras_serializable(package="capsules")
class GroupRouting(keras.layers.Layer):
    """Finds the pose on which each output's votes agree, and how well they do.

    With s_ij the agreement of vote v_ij with p_j, and n the number of inputs with a_i > 0:

        p_j = mean(v_·j, a), and then `iterations` times: p_j = mean(v_·j, w_·j)

        linear:   w_ij = a_i·s_ij                    a_j = σ(α·Σ_i w_ij·s_ij / n + β − 1)
        sigmoid:  w_ij = a_i·σ(−α·δ(p_j, v_ij) + β)  a_j = σ(−α·Σ_i δ(p_j, v_ij) / n + β)

    `linear` is the authors' code, and `sigmoid` their paper. Outputs do not compete. An input
    with a_i = 0 is in no sum, and a_j = 0 if there is no other.

    Args:
        group: Where the poses lie. By default SO(2).
        iterations: The number of re-weightings.
        weighting: `linear` or `sigmoid`.

    Input shape:
        Votes [..., I, J, group.size] and the inputs' activations [..., I].

    Output shape:
        Poses [..., J, group.size] and activations [..., J].
    """

    def __init__(
        self,
        group: Group | None = None,
        iterations: int = 1,
        weighting: str = "linear",
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False} | kwargs)
        self.group = SO2() if group is None else group
        if not isinstance(self.group, Group):
            raise ValueError(f"group must be a Group, such as SO2(); got {group!r}.")
        self.iterations = checks.count("iterations", iterations, least=0)
        self.weighting = checks.one_of("weighting", weighting, WEIGHTINGS)

    def build(self, input_shape: Any = None) -> None:
        self.alpha = self.add_weight(name="alpha", shape=(), initializer="ones", autocast=False)
        self.beta = self.add_weight(name="beta", shape=(), initializer="ones", autocast=False)

    def call(self, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        votes, activations = (ops.cast(widen(x), self.variable_dtype) for x in inputs)
        if len(votes.shape) < 3 or (votes.shape[-3], votes.shape[-1]) != (
            activations.shape[-1],
            self.group.size,
        ):
            raise ValueError(
                f"{self.group} needs votes [..., I, J, {self.group.size}] and activations "
                f"[..., I]; got {votes.shape} and {activations.shape}."
            )
        votes = ops.moveaxis(votes, -3, 0)  # [I, ..., J, size]
        activations = ops.moveaxis(activations, -1, 0)[..., None]  # [I, ..., 1]
        pose, activation = self.route(tuple(ops.unstack(votes, axis=-1)), activations)
        return ops.stack(pose, axis=-1), activation

    def route(self, votes: Pose, activations: Tensor) -> tuple[Pose, Tensor]:
        """`call` in any layout that has the inputs first: each [I, ...] → each [...]."""
        group, is_linear = self.group, self.weighting == "linear"
        pose, weights = group.mean(votes, activations), activations
        for _ in range(self.iterations):
            if is_linear:
                weights = activations * group.agreement(pose, votes)
            else:
                weights = activations * self._sigmoid(group.distance(pose, votes))
            pose = group.mean(votes, weights)

        is_present = ops.cast(activations > 0, activations.dtype)
        count = total(is_present)
        if is_linear:
            return pose, self.activate(total(weights * group.agreement(pose, votes)), count)
        distance = total(is_present * group.distance(pose, votes)) / ops.maximum(count, 1)
        return pose, ops.minimum(count, 1) * self._sigmoid(distance)

    def activate(self, agreement: Tensor, count: Tensor) -> Tensor:
        """The linear weighting's a_j, from Σ_i w_ij·s_ij and n."""
        gain = self.alpha / ops.maximum(count, 1)
        return ops.minimum(count, 1) * ops.sigmoid(gain * agreement + (self.beta - 1))

    def _sigmoid(self, distance: Tensor) -> Tensor:
        return ops.sigmoid(self.beta - self.alpha * distance)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        *batch, _, outputs, size = input_shape[0]
        return (*batch, outputs, size), (*batch, outputs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "group": keras.saving.serialize_keras_object(self.group),
            "iterations": self.iterations,
            "weighting": self.weighting,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "GroupRouting":
        return cls(**config | {"group": keras.saving.deserialize_keras_object(config["group"])})
