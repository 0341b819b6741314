"""EM routing: each parent is a diagonal Gaussian, fitted to the votes that it is assigned.

The variance floor is that of Google's code. The cost's scale, and the competition of
overlapping parents for a child, are Gritzman's (arXiv 1907.00652).

Axes: I children in a window, J parent types, H components of a pose, and N = P·B for P parent
positions and a batch of B. The long axis is innermost.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from capsules.backend import Tensor, gather

VARIANCE_FLOOR = 5e-4
_TINY = 1e-7


class Routed(NamedTuple):
    poses: Tensor  # μ [J, H, N]
    activations: Tensor  # a [J, N]
    assignments: Tensor  # R [I, J, N], as the last M step used it


def assign(log_densities: Tensor, children: np.ndarray) -> Tensor:
    """The softmax of ℓ [I, J, N] over every parent that sees a child, at whatever position."""
    count, types, _ = log_densities.shape
    total = int(children.max()) + 1
    log_densities = ops.reshape(log_densities, [count, types, children.shape[1], -1])

    def by_child(reduce: Callable, x: Tensor) -> Tensor:  # [I, P, B] → [I, 1, P, B]
        places = ops.reshape(x, [children.size, -1])
        found = reduce(places, ops.convert_to_tensor(children.ravel()), total)
        return gather(found, children)[:, None]

    peak = by_child(ops.segment_max, ops.max(ops.stop_gradient(log_densities), 1))
    shares = ops.exp(log_densities - peak)
    return ops.reshape(shares / by_child(ops.segment_sum, ops.sum(shares, 1)), [count, types, -1])


def route_em(
    votes: Tensor,
    activations: Tensor,
    beta_u: Tensor,
    beta_a: Tensor,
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
    log_densities = ops.zeros_like(votes[:, :, 0])  # ℓ [I, J, N]
    for t in range(1, iterations + 1):
        assignments = assign(log_densities, children)  # R [I, J, N]

        # M step.
        weights = assignments * activations[:, None]
        mass = ops.sum(weights, 0)  # r [J, N]
        shares = (weights / (mass + _TINY))[:, :, None]
        mean = ops.sum(shares * votes, 0)  # μ [J, H, N]
        deviations = ops.square(votes - mean)
        variance = ops.sum(shares * deviations, 0) + VARIANCE_FLOOR  # σ² [J, H, N]
        log_sigmas = ops.sum(ops.log(variance), 1) / 2  # Σ_h ln σ [J, N]
        cost = mass * (components * beta_u[:, None] + log_sigmas)
        logits = 0.01 * (1 - 0.95**t) * (beta_a[:, None] - cost_scale * cost)

        if t < iterations:  # E step.
            prior = ops.log_sigmoid(logits) - components * math.log(2 * math.pi) / 2
            log_densities = prior - log_sigmas - ops.sum(deviations * (0.5 / variance), 2)
    return Routed(mean, ops.sigmoid(logits), assignments)
