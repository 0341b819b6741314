"""What two views of an image must agree on: their code, and the capsule that owns them.

Rows i and i + B of each argument [2B, …] are partners. Each loss is [B].
"""

from keras import ops

from capsules.backend import Tensor
from capsules.layers.ops import length

_CLUSTER_TEMPERATURE = 0.1
_BALANCING_PASSES = 3
_TINY = 1e-6


def unit(vectors: Tensor) -> Tensor:
    return vectors / ops.maximum(length(vectors, keepdims=True), _TINY)


def _partners(rows: Tensor) -> Tensor:
    first, second = ops.split(rows, 2)
    return ops.concatenate([second, first])


def _by_pair(losses: Tensor) -> Tensor:
    return ops.mean(ops.reshape(losses, [2, -1]), axis=0)


def contrast_loss(codes: Tensor, temperature: float) -> Tensor:
    """InfoNCE (Chen et al., 2020): −log softmax_k≠i(z_i·z_k / τ) at the partner, for unit z."""
    z = unit(codes)
    logits = z @ ops.transpose(z) / temperature
    rows = ops.arange(ops.shape(z)[0])
    rivals = ops.logsumexp(ops.where(ops.equal(rows[:, None], rows), -1e9, logits), axis=1)
    return _by_pair(rivals - ops.sum(z * _partners(z), axis=1) / temperature)


def cluster_loss(codes: Tensor, mask: Tensor, support: Tensor) -> Tensor:
    """Draws each image's routing support to the capsule whose images are most like it.

        centre_j = unit(Σ_i mask_ij·z_i), for the centred unit codes z of the batch
        target_ij ∝ exp(centre_j·(z_i + z_partner) / 2τ), evened out over the capsules
        loss_i = −Σ_j target_ij·log softmax_j(log support_ij / τ)

    So the mask assigns images to clusters as in k-means, and routing learns the next assignment.
    """
    z = unit(codes - ops.mean(codes, axis=0))
    likeness = (z + _partners(z)) / 2 @ ops.transpose(unit(ops.transpose(mask) @ z))  # [2B, L]
    targets = ops.softmax(likeness / _CLUSTER_TEMPERATURE, axis=1)
    for _ in range(_BALANCING_PASSES):  # Sinkhorn's, as in SwAV (Caron et al., 2020).
        targets = targets / (ops.sum(targets, axis=0) + _TINY)
        targets = targets / ops.sum(targets, axis=1, keepdims=True)
    shares = ops.log_softmax(ops.log(support + _TINY) / _CLUSTER_TEMPERATURE, axis=1)
    return _by_pair(-ops.sum(ops.stop_gradient(targets) * shares, axis=1))
