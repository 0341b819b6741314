"""Routing by agreement (Sabour, Frosst and Hinton, 2017): as the paper states it, and regrouped.

Axes: B batch, I input capsules, A their atoms, L output capsules, D their atoms.
"""

from keras import ops

from capsules.backend import Tensor, dtype_of
from capsules.layers.ops import squash, widen


def couple(logits: Tensor, axis: int, leaky: bool) -> Tensor:
    """A softmax over the output capsules. A leak is one more logit, fixed at 0 and dropped."""
    peak = ops.stop_gradient(ops.max(logits, axis, keepdims=True))
    if leaky:
        peak = ops.maximum(peak, 0)
    shares = ops.exp(logits - peak)
    total = ops.sum(shares, axis, keepdims=True)
    if leaky:
        total = total + ops.exp(-peak)
    return shares * ops.reciprocal(total)


def route_stored_votes(
    inputs: Tensor, kernel: Tensor, bias: Tensor, iterations: int, leaky: bool
) -> tuple[Tensor, Tensor]:
    """Routes u [B, I, A] through W [I, A, L, D] and returns v [B, L, D] and c [B, I, L]."""
    votes = widen(ops.einsum("bia,iald->bild", inputs, kernel))
    return route_votes(votes, bias, iterations, leaky)


def route_votes(votes: Tensor, bias: Tensor, iterations: int, leaky: bool) -> tuple[Tensor, Tensor]:
    """Routes û [B, I, L, D] and returns v [B, L, D] and c [B, I, L]."""
    logits = ops.zeros_like(votes[..., 0])  # b [B, I, L]
    for _ in range(iterations):
        coupling = couple(logits, axis=2, leaky=leaky)  # c [B, I, L]
        outputs = squash(ops.sum(coupling[..., None] * votes, axis=1) + bias)  # v [B, L, D]
        logits = logits + ops.sum(votes * outputs[:, None], axis=3)
    return outputs, coupling


def route_regrouped(
    inputs: Tensor, kernel: Tensor, bias: Tensor, iterations: int, leaky: bool
) -> tuple[Tensor, Tensor]:
    """The same numbers, without ever forming the votes û_ij = W_ij·u_i.

    The agreement û_ij·v_j is u_i·(W_ijᵀ·v_j), and the sum Σ_i c_ij·û_ij is W_j·(c_j ⊙ u).
    """
    count, atoms, capsules, output_atoms = kernel.shape
    narrow = dtype_of(inputs)
    u = ops.transpose(inputs, (0, 2, 1))  # [B, A, I]
    w = ops.transpose(kernel, (2, 1, 0, 3))
    w = ops.reshape(w, (capsules, atoms * count, output_atoms))  # [L, A·I, D]

    # The first pass couples uniformly, so it is one product for all the output capsules.
    uniform = 1 / (capsules + leaky)
    total = ops.reshape(inputs, (-1, count * atoms)) @ ops.reshape(kernel, (count * atoms, -1))
    outputs = squash(uniform * widen(ops.reshape(total, (-1, capsules, output_atoms))) + bias)
    if iterations == 1:
        return outputs, ops.repeat(uniform * ops.ones_like(outputs[:, None, :, 0]), count, axis=1)

    # The logits are linear in v, so the sum of the outputs so far stands for them.
    output_sum = outputs
    for _ in range(iterations - 1):
        v = ops.cast(ops.transpose(output_sum, (1, 0, 2)), narrow)  # [L, B, D]
        carried = ops.reshape(v @ ops.transpose(w, (0, 2, 1)), (capsules, -1, atoms, count))
        coupling = couple(widen(ops.sum(carried * u, axis=2)), axis=0, leaky=leaky)  # [L, B, I]
        weighted = ops.expand_dims(ops.cast(coupling, narrow), 2) * u  # [L, B, A, I]
        total = widen(ops.reshape(weighted, (capsules, -1, atoms * count)) @ w)  # [L, B, D]
        outputs = squash(ops.transpose(total, (1, 0, 2)) + bias)
        output_sum = output_sum + outputs
    return outputs, ops.transpose(coupling, (1, 2, 0))
