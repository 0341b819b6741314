"""Routing support, ranks, and the masks made from them.

Axes: B batch, I = P·G input capsules (P types at G positions), L output capsules.
"""

import tensorflow as tf

MASK_TYPES = ("weighted-routing", "none", "label", "norm", "routing")
SUPPORT_GROUPINGS = ("upstream", "paper")

_SMALLEST_WEIGHT = 0.01


def routing_support(coupling: tf.Tensor, num_types: int, grouping: str) -> tf.Tensor:
    """Sums, over groups of P inputs, the largest coupling in each: [B, I, L] → [B, L].

    The paper's groups are the P types at one position. Upstream's are runs of P consecutive
    inputs, because it reshapes the type-major axis as if it were position-major.
    """
    _, count, capsules = coupling.shape
    if grouping == "paper":
        largest = tf.reduce_max(
            tf.reshape(coupling, [-1, num_types, count // num_types, capsules]), 1
        )
    else:
        largest = tf.reduce_max(
            tf.reshape(coupling, [-1, count // num_types, num_types, capsules]), 2
        )
    return tf.reduce_sum(largest, axis=1)


def ranks(scores: tf.Tensor) -> tf.Tensor:
    """Ranks each row of [B, L] from 0, largest first. Ties go to the lower index."""
    index = tf.range(scores.shape[1])
    own, other = scores[:, :, None], scores[:, None, :]
    is_beaten = (other > own) | (tf.equal(other, own) & (index[None, :] < index[:, None]))
    return tf.reduce_sum(tf.cast(is_beaten, tf.int32), axis=2)


def rank_mask(rank: tf.Tensor, gamma: float, dtype: tf.DType) -> tf.Tensor:
    """exp(−γ·rank / (L − 1)), and 0 where that is below 0.01."""
    weights = tf.exp(-gamma * tf.cast(rank, dtype) / max(rank.shape[1] - 1, 1))
    return tf.where(weights < _SMALLEST_WEIGHT, tf.zeros_like(weights), weights)


def winners(scores: tf.Tensor) -> tf.Tensor:
    """One-hot of the largest score in each row of [B, L]."""
    return tf.cast(tf.equal(ranks(scores), 0), scores.dtype)


def multi_hot(labels: tf.Tensor, classes: int, dtype: tf.DType) -> tf.Tensor:
    """Turns class indices, [B] or [B, objects], into [B, classes]."""
    one_hot = tf.one_hot(tf.cast(labels, tf.int32), classes, dtype=dtype)
    return tf.reduce_max(one_hot, axis=1) if one_hot.shape.rank == 3 else one_hot
