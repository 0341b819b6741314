"""Routing support, ranks, and the masks made from them.

Axes: B batch, I = P·G input capsules (P types at G positions), L output capsules.
"""

from keras import ops

from capsules.backend import Tensor

MASK_TYPES = ("weighted-routing", "none", "label", "norm", "routing")
SUPPORT_GROUPINGS = ("upstream", "paper")

_SMALLEST_WEIGHT = 0.01


def routing_support(coupling: Tensor, num_types: int, grouping: str) -> Tensor:
    """Sums, over groups of P inputs, the largest coupling in each: [B, I, L] → [B, L].

    The paper's groups are the P types at one position. Upstream's are runs of P consecutive
    inputs, because it reshapes the type-major axis as if it were position-major.
    """
    if num_types == 1:
        return ops.sum(coupling, axis=1)
    _, count, capsules = coupling.shape
    if grouping == "paper":
        largest = ops.max(ops.reshape(coupling, [-1, num_types, count // num_types, capsules]), 1)
    else:
        largest = ops.max(ops.reshape(coupling, [-1, count // num_types, num_types, capsules]), 2)
    return ops.sum(largest, axis=1)


def ranks(scores: Tensor) -> Tensor:
    """Ranks each row of [B, L] from 0, largest first. Ties go to the lower index."""
    index = ops.arange(scores.shape[1])
    own, other = scores[:, :, None], scores[:, None, :]
    is_beaten = (other > own) | (ops.equal(other, own) & (index[None, :] < index[:, None]))
    return ops.sum(ops.cast(is_beaten, "int32"), axis=2)


def rank_mask(rank: Tensor, gamma: float, dtype: str) -> Tensor:
    """exp(−γ·rank / (L − 1)), and 0 where that is below 0.01."""
    weights = ops.exp(-gamma * ops.cast(rank, dtype) / max(rank.shape[1] - 1, 1))
    return ops.where(weights < _SMALLEST_WEIGHT, ops.zeros_like(weights), weights)


def winners(scores: Tensor) -> Tensor:
    """One-hot of the largest score in each row of [B, L]."""
    return ops.cast(ops.equal(ranks(scores), 0), scores.dtype)


def multi_hot(labels: Tensor, classes: int, dtype: str) -> Tensor:
    """Turns class indices, [B] or [B, objects], into [B, classes]."""
    one_hot = ops.one_hot(ops.cast(labels, "int32"), classes, dtype=dtype)
    return ops.max(one_hot, axis=1) if len(one_hot.shape) == 3 else one_hot
