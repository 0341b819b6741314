"""The four terms that make a few object capsules take each image, and all take their share.

Each takes [B, K] and returns [B]. A term over the batch is the same for all its images.
"""

from keras import ops

from capsules.backend import Tensor, dtype_of, sum_over_replicas

_AUTHORS_BATCH = 128


def _batch_mean(x: Tensor) -> Tensor:
    """[B, K] → [K], over the batches of all devices, whose gradients are then averaged."""
    own, count = ops.sum(x, axis=0), ops.cast(ops.shape(x)[0], dtype_of(x))
    totals = sum_over_replicas(ops.stop_gradient(ops.append(own, count[None])))
    return totals[:-1] / totals[-1] + (own - ops.stop_gradient(own)) / count


def entropy(v: Tensor) -> Tensor:
    """H, in nats, of v / Σv along the last axis."""
    shares = ops.divide(v, ops.sum(v, axis=-1, keepdims=True) + 1e-8)
    return -ops.sum(shares * ops.log(ops.maximum(shares, 1e-30)), axis=-1)


def prior_within(presences: Tensor, target: float) -> Tensor:
    """(Σ_k p_bk − τ)²."""
    return ops.square(ops.sum(presences, axis=1) - target)


def prior_between(presences: Tensor, clusters: int, batch: int = _AUTHORS_BATCH) -> Tensor:
    """mean_k (Σ_b p_bk − B/C)², as it would be for B = `batch`, since it grows as B²."""
    term = ops.mean(ops.square(batch * (_batch_mean(presences) - 1 / clusters)))
    return term * ops.ones_like(presences[:, 0])


def posterior_within(masses: Tensor) -> Tensor:
    """H(n_b)."""
    return entropy(masses)


def posterior_between(masses: Tensor) -> Tensor:
    """H(Σ_b n_b), which is to be large."""
    return entropy(_batch_mean(masses)) * ops.ones_like(masses[:, 0])
