"""Latent capsules: a fully connected capsule layer with routing by agreement."""

from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.layers import initializers
from capsules.layers.routing import route_regrouped, route_stored_votes
from capsules.layers.tunable import tunable


@keras.saving.register_keras_serializable(package="capsules")
class LatentCaps(keras.layers.Layer):
    """Routes I input capsules to L output capsules.

    With votes û_ij = W_ij·u_i and logits b that start at 0, each iteration computes

        c_ij = softmax_j(b_ij)
        v_j = squash(Σ_i c_ij·û_ij + bias_j)
        b_ij += û_ij·v_j

    Args:
        num_capsules: L.
        num_atoms: D, the length of an output capsule.
        routing: The number of iterations.
        leaky: Give the softmax one more logit, so that an input may join no output.
        return_coupling: Also return c, which `SparseMask` needs.
        implementation: "plain" stores the votes. "tuned" and "auto" never form them, and
            give the same numbers from the same weights.
        kernel_initializer: By default a truncated normal of standard deviation 0.1.
        bias_initializer: By default 0.1.

    Input shape:
        u [B, I, A].

    Output shape:
        v [B, L, D], or (v, c [B, I, L]). Both stay float32 under mixed precision.
    """

    def __init__(
        self,
        num_capsules: int = 16,
        num_atoms: int = 16,
        *,
        routing: int = 3,
        leaky: bool = False,
        return_coupling: bool = False,
        implementation: str = "auto",
        kernel_initializer: initializers.Initializer = None,
        bias_initializer: initializers.Initializer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_capsules = checks.count("num_capsules", num_capsules)
        self.num_atoms = checks.count("num_atoms", num_atoms)
        self.routing = checks.count("routing", routing)
        self.leaky = bool(leaky)
        self.return_coupling = bool(return_coupling)
        self.implementation = checks.one_of(
            "implementation", implementation, checks.IMPLEMENTATIONS
        )
        self.kernel_initializer = initializers.kernel(kernel_initializer)
        self.bias_initializer = initializers.bias(bias_initializer)
        self.input_spec = keras.InputSpec(ndim=3)

    def build(self, input_shape: tuple) -> None:
        _, count, atoms = input_shape
        if count is None or atoms is None:
            raise ValueError(f"LatentCaps needs known input capsules and atoms; got {input_shape}.")
        self.kernel = self.add_weight(
            name="kernel",
            shape=(count, atoms, self.num_capsules, self.num_atoms),
            initializer=self.kernel_initializer,
        )
        self.bias = self.add_weight(
            name="bias",
            shape=(self.num_capsules, self.num_atoms),
            initializer=self.bias_initializer,
            autocast=False,
        )
        self.input_spec = keras.InputSpec(shape=(None, count, atoms))

    def call(self, inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        outputs, coupling = self.route(inputs)
        return (outputs, coupling) if self.return_coupling else outputs

    @tunable
    def route(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        kernel, bias = (ops.convert_to_tensor(weight) for weight in (self.kernel, self.bias))
        route = route_stored_votes if self.implementation == "plain" else route_regrouped
        return route(inputs, kernel, bias, self.routing, self.leaky)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        batch, count, _ = input_shape
        outputs = (batch, self.num_capsules, self.num_atoms)
        return (outputs, (batch, count, self.num_capsules)) if self.return_coupling else outputs

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_capsules": self.num_capsules,
            "num_atoms": self.num_atoms,
            "routing": self.routing,
            "leaky": self.leaky,
            "return_coupling": self.return_coupling,
            "implementation": self.implementation,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
        }
