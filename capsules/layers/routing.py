"""Routing by agreement (Sabour, Frosst and Hinton, 2017), as the paper states it.

Axes: B batch, I input capsules, A their atoms, L output capsules, D their atoms.
"""

import tensorflow as tf

from capsules.layers.ops import squash, widen


def couple(logits: tf.Tensor, axis: int, leaky: bool) -> tf.Tensor:
    """A softmax over the output capsules. A leak is one more logit, fixed at 0 and dropped."""
    peak = tf.stop_gradient(tf.reduce_max(logits, axis, keepdims=True))
    if leaky:
        peak = tf.maximum(peak, 0)
    shares = tf.exp(logits - peak)
    total = tf.reduce_sum(shares, axis, keepdims=True)
    if leaky:
        total += tf.exp(-peak)
    return shares * tf.math.reciprocal(total)


@tf.function(autograph=False)
def route_stored_votes(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, iterations: int, leaky: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Routes u [B, I, A] through W [I, A, L, D] and returns v [B, L, D] and c [B, I, L]."""
    votes = widen(tf.einsum("bia,iald->bild", inputs, kernel))  # û [B, I, L, D]
    logits = tf.zeros_like(votes[..., 0])  # b [B, I, L]
    for _ in range(iterations):
        coupling = couple(logits, axis=2, leaky=leaky)  # c [B, I, L]
        outputs = squash(tf.reduce_sum(coupling[..., None] * votes, axis=1) + bias)  # v [B, L, D]
        logits += tf.reduce_sum(votes * outputs[:, None], axis=3)
    return outputs, coupling
