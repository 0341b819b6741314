"""EM routing: each parent is a diagonal Gaussian, fitted to the votes that it is assigned.

The variance floor is that of Google's code. The cost's scale, and the competition of
overlapping parents for a child, are Gritzman's (arXiv 1907.00652).

Axes: I children in a window, J parent types, H components of a pose, and N = P·B for P parent
positions and a batch of B. The long axis is innermost.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

VARIANCE_FLOOR = 5e-4
_TINY = 1e-7


class Routed(NamedTuple):
    poses: tf.Tensor  # μ [J, H, N]
    activations: tf.Tensor  # a [J, N]
    assignments: tf.Tensor  # R [I, J, N], as the last M step used it


def assign(log_densities: tf.Tensor, children: np.ndarray) -> tf.Tensor:
    """The softmax of ℓ [I, J, N] over every parent that sees a child, at whatever position."""
    count, types, _ = log_densities.shape
    total = int(children.max()) + 1
    log_densities = tf.reshape(log_densities, [count, types, children.shape[1], -1])
    peak = tf.math.unsorted_segment_max(tf.reduce_max(log_densities, 1), children, total)
    shares = tf.exp(log_densities - tf.stop_gradient(tf.gather(peak, children))[:, None])
    sums = tf.math.unsorted_segment_sum(tf.reduce_sum(shares, 1), children, total)
    return tf.reshape(shares / tf.gather(sums, children)[:, None], [count, types, -1])


def route_em(
    votes: tf.Tensor,
    activations: tf.Tensor,
    beta_u: tf.Tensor,
    beta_a: tf.Tensor,
    children: np.ndarray,
    iterations: int,
) -> Routed:
    """Takes `iterations` M steps, with an E step between each two.

    Args:
        votes: V [I, J, H, N].
        activations: The children's a [I, N].
        beta_u: [J], the cost of describing one component of a vote.
        beta_a: [J], the cost of leaving a parent inactive.
        children: [I, P], which child fills each place of each window.
        iterations: T.
    """
    count, types, components, _ = votes.shape
    # A parent's mass is near I / J. Dividing by that lets one λ suit every layer.
    cost_scale = 100 * types / count
    log_densities = tf.zeros_like(votes[:, :, 0])  # ℓ [I, J, N]
    for t in range(1, iterations + 1):
        assignments = assign(log_densities, children)  # R [I, J, N]

        # M step.
        weights = assignments * activations[:, None]
        mass = tf.reduce_sum(weights, 0)  # r [J, N]
        shares = (weights / (mass + _TINY))[:, :, None]
        mean = tf.reduce_sum(shares * votes, 0)  # μ [J, H, N]
        deviations = tf.square(votes - mean)
        variance = tf.reduce_sum(shares * deviations, 0) + VARIANCE_FLOOR  # σ² [J, H, N]
        log_sigmas = tf.reduce_sum(tf.math.log(variance), 1) / 2  # Σ_h ln σ [J, N]
        cost = mass * (components * beta_u[:, None] + log_sigmas)
        logits = 0.01 * (1 - 0.95**t) * (beta_a[:, None] - cost_scale * cost)

        if t < iterations:  # E step.
            prior = tf.math.log_sigmoid(logits) - components * math.log(2 * math.pi) / 2
            log_densities = prior - log_sigmas - tf.reduce_sum(deviations * (0.5 / variance), 2)
    return Routed(mean, tf.sigmoid(logits), assignments)
