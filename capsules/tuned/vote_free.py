"""`capsules.layers.routing.route_regrouped`, in slices and with its own gradient.

A pass takes one slice of the input capsules at a time, which stays in the cache, and its
gradient computes the large terms again instead of storing them. docs/speed.md derives it.

Axes: B batch, I input capsules, A their atoms, L output capsules, D their atoms, and
K slices of S input capsules each. The long axes are innermost:

    u [K, A, S·B]    W [K, L, D, A·S]    c [K, L, S·B]    v [L, D, B]
"""

import math
from collections.abc import Callable

import tensorflow as tf

from capsules.layers.ops import squash, widen
from capsules.layers.routing import couple
from capsules.tuned.devices import runs_on_cpu

# The number of values in a slice's largest tensor, [L, A, S·B].
_SLICE_VALUES = 2**20
_USUAL_BATCH = 128

_Pair = tuple[tf.Tensor, tf.Tensor]


def _carry_back(w: tf.Tensor, v: tf.Tensor, u: tf.Tensor) -> tf.Tensor:
    """Wᵀ·v [L, A, S·B]: each output capsule, in the space of each input of a slice."""
    return tf.reshape(tf.matmul(w, v, transpose_a=True), [w.shape[0], u.shape[0], -1])


def _weigh(c: tf.Tensor, u: tf.Tensor, w: tf.Tensor) -> tf.Tensor:
    """c ⊙ u [L, A·S, B], for a slice."""
    return tf.reshape(tf.cast(c, u.dtype)[:, None] * u, [w.shape[0], w.shape[2], -1])


def _over_atoms(carried: tf.Tensor, u: tf.Tensor) -> tf.Tensor:
    return widen(tf.reduce_sum(carried * u, axis=1))  # [L, S·B]


def _over_outputs(carried: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(carried * tf.cast(c, carried.dtype)[:, None], axis=0)  # [A, S·B]


def _each_slice(function: Callable, tensors: list[tf.Tensor], dtypes: tuple) -> tuple:
    """Calls a function on slice k of every tensor, and stacks what it returns."""

    @tf.autograph.experimental.do_not_convert  # A gradient is traced with AutoGraph on.
    def on_slice(k: tf.Tensor) -> tuple:
        return function(*(tensor[k] for tensor in tensors))

    indices = tf.range(tensors[0].shape[0])
    return tf.map_fn(on_slice, indices, fn_output_signature=dtypes, parallel_iterations=4)


def _routing_pass(u: tf.Tensor, w: tf.Tensor, v: tf.Tensor, leaky: bool) -> _Pair:
    """Couples by agreement with v. Returns Σ_i c_ij·û_ij [L, D, B] and c."""
    narrow, wide = u.dtype, v.dtype

    @tf.custom_gradient
    def run(u: tf.Tensor, w: tf.Tensor, v: tf.Tensor) -> tuple[_Pair, Callable]:
        def forward(u: tf.Tensor, w: tf.Tensor) -> _Pair:
            c = couple(_over_atoms(_carry_back(w, v, u), u), axis=0, leaky=leaky)
            return widen(tf.matmul(w, _weigh(c, u, w))), c

        sums, coupling = _each_slice(forward, [u, w], (wide, wide))

        def gradient(d_sum: tf.Tensor, d_coupling: tf.Tensor) -> tuple[tf.Tensor, ...]:
            d_sum = tf.cast(d_sum, narrow)

            def backward(u: tf.Tensor, w: tf.Tensor, c: tf.Tensor, d_c: tf.Tensor) -> tuple:
                # Through the weighted sum.
                carried = _carry_back(w, d_sum, u)
                d_c += _over_atoms(carried, u)
                d_u = _over_outputs(carried, c)
                d_w = tf.matmul(d_sum, _weigh(c, u, w), transpose_b=True)
                # Through the softmax, with or without a leak.
                d_logits = c * (d_c - tf.reduce_sum(c * d_c, axis=0))
                # Through the agreement.
                weighted = _weigh(d_logits, u, w)
                d_u += _over_outputs(_carry_back(w, v, u), d_logits)
                d_w += tf.matmul(v, weighted, transpose_b=True)
                return d_u, d_w, widen(tf.matmul(w, weighted))

            d_u, d_w, d_v = _each_slice(
                backward, [u, w, coupling, tf.convert_to_tensor(d_coupling)], (narrow, narrow, wide)
            )
            return d_u, d_w, tf.cast(tf.reduce_sum(d_v, axis=0), narrow)

        return (tf.reduce_sum(sums, axis=0), coupling), gradient

    return run(u, w, tf.cast(v, narrow))


def _slice_count(inputs: tf.Tensor, capsules: int) -> int:
    if not runs_on_cpu():
        return 1
    batch, count, atoms = inputs.shape
    return min(count, math.ceil((batch or _USUAL_BATCH) * count * atoms * capsules / _SLICE_VALUES))


@tf.function(autograph=False)
def route_vote_free(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, iterations: int, leaky: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Routes u [B, I, A] through W [I, A, L, D] and returns v [B, L, D] and c [B, I, L]."""
    count, atoms, capsules, output_atoms = kernel.shape
    batch = tf.shape(inputs)[0]

    # The first pass couples uniformly, so it is one product for all the output capsules.
    uniform = 1 / (capsules + leaky)
    total = tf.matmul(
        tf.reshape(inputs, [-1, count * atoms]), tf.reshape(kernel, [count * atoms, -1])
    )
    outputs = squash(uniform * widen(tf.reshape(total, [-1, capsules, output_atoms])) + bias)
    if iterations == 1:
        return outputs, tf.fill([batch, count, capsules], tf.constant(uniform, outputs.dtype))

    slices = _slice_count(inputs, capsules)
    size = math.ceil(count / slices)
    if spare := slices * size - count:  # Inputs of zero add nothing to any sum.
        inputs = tf.pad(inputs, [[0, 0], [0, spare], [0, 0]])
        kernel = tf.pad(kernel, [[0, spare], [0, 0], [0, 0], [0, 0]])
    u = tf.transpose(tf.reshape(inputs, [-1, slices, size, atoms]), [1, 3, 2, 0])
    u = tf.reshape(u, [slices, atoms, size * batch])
    w = tf.transpose(tf.reshape(kernel, [slices, size, atoms, -1]), [0, 3, 2, 1])
    w = tf.reshape(w, [slices, capsules, output_atoms, atoms * size])

    # The logits are linear in v, so the sum of the outputs so far stands for them.
    output_sum = outputs
    for _ in range(iterations - 1):
        total, coupling = _routing_pass(u, w, tf.transpose(output_sum, [1, 2, 0]), leaky)
        outputs = squash(tf.transpose(total, [2, 0, 1]) + bias)
        output_sum += outputs

    coupling = tf.transpose(tf.reshape(coupling, [slices, capsules, size, -1]), [3, 0, 2, 1])
    return outputs, tf.reshape(coupling, [-1, slices * size, capsules])[:, :count]
