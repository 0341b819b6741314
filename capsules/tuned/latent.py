"""Chooses the form of `LatentCaps`'s routing."""

from collections.abc import Callable

import keras
import tensorflow as tf

from capsules.backend import is_compiling
from capsules.layers.latent import LatentCaps
from capsules.layers.ops import layers_in
from capsules.layers.routing import route_stored_votes
from capsules.layers.tunable import chooses_for
from capsules.tuned.devices import is_for_tflite
from capsules.tuned.fused_routing import is_worth_fusing, route_fused
from capsules.tuned.vote_free import route_vote_free

_route_plainly = tf.function(route_stored_votes, autograph=False)


@chooses_for(LatentCaps.route)
def _routing_form(layer: LatentCaps, inputs: tf.Tensor) -> Callable | None:
    if is_for_tflite():  # It has no lists of tensors for the loops.
        return None
    route = _route_plainly if layer.implementation == "plain" else route_vote_free
    if _fuses(layer, inputs.shape[0]):
        route = route_fused
    elif is_compiling():
        # A nested function hands its shapes to its gradient. XLA then takes all its inputs
        # for constants, and compiles again for every batch.
        route = route.python_function
    kernel, bias = (tf.convert_to_tensor(weight) for weight in (layer.kernel, layer.bias))
    return lambda layer, inputs: route(inputs, kernel, bias, layer.routing, layer.leaky)


def _fuses(layer: LatentCaps, batch: int | None) -> bool:
    return (
        layer.implementation != "plain"
        and layer.routing > 1
        and is_worth_fusing(batch, layer.kernel.shape, layer.compute_dtype)
    )


def gains_from_known_batch(model: keras.Layer, batch: int) -> bool:
    """Whether inference is faster in a graph of its own for this batch size."""
    return any(layer.built and _fuses(layer, batch) for layer in layers_in(model, LatentCaps))
