"""The routing of `capsules.routing`, without ever forming the votes.

Routing and its gradient need only the four partial derivatives of one scalar,

    F(c, u, W, v) = Σ c_ij · (W_ij·u_i)·v_j

∂F/∂v is the weighted sum of the votes, and ∂F/∂c is their agreement with v. F is linear in
each argument, so the gradient of one derivative is made of the other three. They are taken
over a slice of the input capsules at a time, which stays in the cache. See docs/speed.md.

Axes: B batch, I input capsules, A their atoms, L output capsules, D their atoms, and
K slices of S input capsules each. Layouts:

    c [K, L, S·B]    u [K, A, S·B]    W [K, L, D, A·S]    v [L, D, B]
"""

import math
from collections.abc import Callable

import tensorflow as tf

from capsules.ops import runs_on_cpu, squash, widen
from capsules.routing import couple

# The number of values in a slice's largest tensor, [L, A, S·B].
_SLICE_VALUES = 2**20
_USUAL_BATCH = 128


def _partials(
    wanted: str, c: tf.Tensor | None, u: tf.Tensor, w: tf.Tensor, v: tf.Tensor | None
) -> dict[str, tf.Tensor]:
    """The derivatives of F by the arguments whose letters are in `wanted`."""
    atoms, capsules = u.shape[1], w.shape[1]

    def one_slice(k: tf.Tensor) -> dict[str, tf.Tensor]:
        u_k, w_k, result = u[k][None], w[k], {}  # [1, A, S·B] and [L, D, A·S]
        c_k = None if c is None else c[k][:, None]  # [L, 1, S·B]
        if "v" in wanted or "w" in wanted:
            coupled = tf.reshape(c_k * u_k, [capsules, w.shape[3], -1])  # [L, A·S, B]
            if "v" in wanted:
                result["v"] = tf.matmul(w_k, coupled)
            if "w" in wanted:
                result["w"] = tf.matmul(v, coupled, transpose_b=True)
        if "c" in wanted or "u" in wanted:
            # Each output capsule, carried back into the space of the inputs: Wᵀ·v.
            expected = tf.reshape(tf.matmul(w_k, v, transpose_a=True), [capsules, atoms, -1])
            if "c" in wanted:
                result["c"] = tf.reduce_sum(expected * u_k, axis=1)
            if "u" in wanted:
                result["u"] = tf.reduce_sum(expected * c_k, axis=0)
        return result

    result = tf.map_fn(
        one_slice,
        tf.range(w.shape[0]),
        fn_output_signature=dict.fromkeys(wanted, u.dtype),
        parallel_iterations=4,
    )
    if "v" in wanted:
        result["v"] = tf.cast(tf.reduce_sum(widen(result["v"]), axis=0), u.dtype)
    return result


def _derivative(by: str) -> Callable[..., tf.Tensor]:
    """∂F/∂`by`, as a function of F's other arguments in order. It keeps only those."""
    others = "cuwv".replace(by, "")

    @tf.custom_gradient
    def derivative(*tensors: tf.Tensor) -> tuple[tf.Tensor, Callable[..., list[tf.Tensor]]]:
        given = dict(zip(others, tensors, strict=True))

        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            result = _partials(others, **given, **{by: upstream})
            return [result[name] for name in others]

        return _partials(by, **given, **{by: None})[by], gradient

    return derivative


_weighted_sum = _derivative("v")  # (c, u, W) → Σ_i c_ij·û_ij
_agreement = _derivative("c")  # (u, W, v) → û_ij·v_j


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
        v = tf.cast(tf.transpose(output_sum, [1, 2, 0]), u.dtype)
        coupling = couple(widen(_agreement(u, w, v)), axis=1, leaky=leaky)
        total = _weighted_sum(tf.cast(coupling, u.dtype), u, w)
        outputs = squash(widen(tf.transpose(total, [2, 0, 1])) + bias)
        output_sum += outputs

    coupling = tf.transpose(tf.reshape(coupling, [slices, capsules, size, -1]), [3, 0, 2, 1])
    return outputs, tf.reshape(coupling, [-1, slices * size, capsules])[:, :count]
