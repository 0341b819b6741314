"""The routing of `capsules.layers.routing` in fused loops, for large layers on a CPU.

A pass sweeps over the input capsules, a few at a time. Their votes are computed once, used for
both the agreement and the weighted sum while they are in the cache, and dropped. The gradient
sweeps likewise, and then once more for all the passes. docs/speed.md derives it.

Axes: B batch, I input capsules (S in a slice), A their atoms, L output capsules, D their atoms.

    u [S, A, B]    W [S, A, L, D]    û [S, L, D, B]    c [S, L, B]    s, v [L, D, B]
"""

import functools
import math
from collections.abc import Callable

import tensorflow as tf

from capsules.layers.ops import squash
from capsules.tuned.sweeps import SHARDS, add, join, shard, stored, sweep
from capsules.tuned.xla import may_fuse

# Less work than this does not repay the seconds that the loops take to compile.
_LEAST_VOTES = 2**24
# The compiler does not vectorize a loop with many more terms than this.
_MOST_TERMS = 64
# A slice is the most input capsules, of these, whose votes fit in the cache.
_SLICES = (1, 2, 4, 8)
_SLICE_VOTES = 2**18

_Pair = tuple[tf.Tensor, tf.Tensor]


def is_worth_fusing(batch: int | None, kernel_shape: tuple[int, ...], dtype: str) -> bool:
    """Whether this form beats `capsules.tuned.vote_free`."""
    return (
        may_fuse(batch, dtype)
        and (batch or 0) * kernel_shape[0] * math.prod(kernel_shape[2:]) >= _LEAST_VOTES
        and max(kernel_shape[1:]) <= _MOST_TERMS
    )


def _votes(u: tf.Tensor, w: tf.Tensor) -> tf.Tensor:
    """û_ij = W_ij·u_i."""
    return stored(add(w[:, a, :, :, None] * u[:, a, None, None] for a in range(u.shape[1])))


def _agreement(votes: tf.Tensor, v: tf.Tensor) -> tf.Tensor:
    """û_ij·v_j [S, L, B]."""
    return stored(add(votes[:, :, d] * v[:, d] for d in range(v.shape[1])))


def _weighted_sum(votes: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
    """Σ_i c_ij·û_ij [L, D, B]."""
    return add(c[i, :, None] * votes[i] for i in range(c.shape[0]))


def _over_outputs(combine: Callable, x: tf.Tensor) -> tf.Tensor:
    """Reduces [S, L, B] to [S, 1, B]."""
    return stored(functools.reduce(combine, tf.split(x, x.shape[1], axis=1)))


def _couple(logits: tf.Tensor, leaky: bool) -> tf.Tensor:
    """The plain `couple`, term by term: on a small slice, its reductions are slower."""
    peak = _over_outputs(tf.maximum, logits)
    if leaky:
        peak = tf.maximum(peak, 0)
    shares = stored(tf.exp(logits - peak))
    total = _over_outputs(tf.add, shares)
    if leaky:
        total += tf.exp(-peak)
    return stored(shares * stored(tf.math.reciprocal(total)))


def _squash_gradient(s: tf.Tensor, d_v: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        tape.watch(s)
        v = squash(s, axis=1)
    return tape.gradient(v, s, d_v)


def _routing_pass(slices: list, v: tf.Tensor, leaky: bool) -> tuple[tf.Tensor, list]:
    """Couples by agreement with v. Returns Σ_i c_ij·û_ij and c."""
    votes = _votes(*slices)
    c = _couple(_agreement(votes, v), leaky)
    return _weighted_sum(votes, c), [c]


def _pass_gradient(slices: list, d_sum: tf.Tensor) -> tuple[tf.Tensor, list]:
    """From the gradients of a pass's sum, and of its c if any, to those of its v and logits."""
    u, w, c, *from_outside = slices
    votes = _votes(u, w)
    d_c = add([_agreement(votes, d_sum), *from_outside])
    # Through the softmax, with or without a leak.
    d_logits = stored(c * (d_c - _over_outputs(tf.add, c * d_c)))
    return _weighted_sum(votes, d_logits), [d_logits]


def _through_votes(slices: list, common: tf.Tensor, vectors: list) -> tuple[tf.Tensor, list]:
    """The gradients of u and W, from δû = common + Σ scale·vector. A scale is shaped like c."""
    u, w, *scales = slices
    size, atoms, batch = u.shape
    d_votes = common + add(c[:, :, None] * v for c, v in zip(scales, vectors, strict=True))
    d_votes = tf.reshape(stored(d_votes), [size, -1, batch])
    d_u = tf.reshape(w, [size, atoms, -1]) @ d_votes
    # This way round, only the small operands are transposed.
    d_w = tf.transpose(stored(d_votes @ stored(tf.transpose(u, [0, 2, 1]))), [0, 2, 1])
    return tf.zeros([]), [d_u, tf.reshape(d_w, w.shape)]


def _route(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, iterations: int, leaky: bool, size: int
) -> tuple[_Pair, Callable]:
    """Returns v and c [I, L, B] for inputs [B, I·A], and their gradient."""
    count, atoms, capsules, output_atoms = kernel.shape
    u = shard(tf.reshape(tf.transpose(inputs), [count, atoms, -1]), size)
    w = shard(kernel, size)

    # The first pass couples uniformly, so it is one product for all the output capsules.
    uniform = 1 / (capsules + leaky)
    total = tf.transpose(inputs @ tf.reshape(kernel, [count * atoms, -1]))
    first_s = s = uniform * tf.reshape(total, [capsules, output_atoms, -1]) + bias[..., None]

    # The logits are linear in v, so the sum of the outputs so far stands for them.
    output_sum, passes = tf.zeros_like(s), []
    for _ in range(iterations - 1):
        output_sum += squash(s, axis=1)
        total, (c,) = sweep(_routing_pass, [u, w], output_sum, leaky)
        s = total + bias[..., None]
        passes.append((output_sum, c, s))

    def gradient(d_v: tf.Tensor, d_coupling: tf.Tensor) -> tuple[tf.Tensor, ...]:
        d_v, d_c = tf.convert_to_tensor(d_v), [shard(tf.convert_to_tensor(d_coupling), size)]
        d_earlier, d_bias, scales, vectors = tf.zeros_like(d_v), tf.zeros_like(d_v), [], []
        for output_sum, c, s in reversed(passes):
            d_s = _squash_gradient(s, d_v)
            d_output_sum, (d_logits,) = sweep(_pass_gradient, [u, w, c, *d_c], d_s)
            scales += [c, d_logits]
            vectors += [d_s, output_sum]
            d_bias += d_s
            # An earlier v is in the logits of every later pass. Only the last c is an output.
            d_earlier += d_output_sum
            d_v, d_c = d_earlier, []
        d_s = _squash_gradient(first_s, d_v)
        _, (d_u, d_w) = sweep(_through_votes, [u, w, *scales], uniform * d_s, vectors)
        d_inputs = tf.transpose(tf.reshape(join(d_u), [count * atoms, -1]))
        return d_inputs, join(d_w), tf.reduce_sum(d_bias + d_s, axis=2)

    return (squash(s, axis=1), join(c)), gradient


def _route_padded(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, iterations: int, leaky: bool
) -> _Pair:
    batch, count, _ = inputs.shape
    votes_each = batch * kernel.shape[2] * kernel.shape[3]
    size = max(size for size in _SLICES if size == 1 or size * votes_each <= _SLICE_VOTES)
    if spare := -count % (SHARDS * size):  # Inputs of zero add nothing to any sum.
        inputs = tf.pad(inputs, [[0, 0], [0, spare], [0, 0]])
        kernel = tf.pad(kernel, [[0, spare], [0, 0], [0, 0], [0, 0]])
    route = tf.custom_gradient(lambda u, w, b: _route(u, w, b, iterations, leaky, size))
    v, c = route(tf.reshape(inputs, [batch, -1]), kernel, bias)
    return tf.transpose(v, [2, 0, 1]), tf.transpose(c[:count], [2, 0, 1])


# One trace for graphs and one for eager calls. A graph's gradient adds the intermediate values
# to a trace's outputs, and an eager tape would then try to differentiate the sweeps.
_traces = {is_eager: tf.function(_route_padded, autograph=False) for is_eager in (False, True)}


def route_fused(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, iterations: int, leaky: bool
) -> _Pair:
    """Routes u [B, I, A] through W [I, A, L, D] and returns v [B, L, D] and c [B, I, L].

    B must be known, and there must be at least two iterations.
    """
    return _traces[tf.executing_eagerly()](inputs, kernel, bias, iterations, leaky)
