"""Object capsules that each explain all the parts of an image. This stage is our own.

Axes: B batch, K object capsules, M parts, R ways to deform.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor, constant, sum_over_replicas
from capsules.layers.ops import widen
from capsules.scae.mlps import EachItsOwn, FullPrecision
from capsules.scae.objects import starting_relations
from capsules.scae.transforms import transform

_GAIN = 3.0  # Scales, deformations and logits must move faster than Adam moves other weights.
_LEAST_SCALE = 0.001
_BALANCING_ROUNDS = 2


@keras.saving.register_keras_serializable(package="capsules")
class WholeCaps(FullPrecision):
    """K prototypes, each a nearly rigid arrangement of all M parts, and how well each one fits.

    Each has an MLP of its own, which gives a pose o_k, R amounts c_k and a logit.

        V_km = A(o_k) · (A(S_km) + Σ_r c_kr·U_krm)
        fit_k = Σ_m d_m · Σ_i ln t₂(x_mi; V_kmi, λ_mi)
        p = softmax(logits)

    t₂ is Student's density with two degrees of freedom, so one stray part costs little. Each
    entry i of each part's pose has a learned scale λ, the same for all capsules and images.

    Args:
        hidden_units: Of each MLP.
        num_deformations: R.

    Input shape:
        [summaries [B, K, width], the parts' poses x [B, M, 6], their presences d [B, M]].

    Output shape:
        A dictionary of `fits` and `log_presences` ln p [B, K], and `poses` A(o) [B, K, 6].
    """

    def __init__(self, *, hidden_units: int = 64, num_deformations: int = 5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden_units = checks.count("hidden_units", hidden_units)
        self.num_deformations = checks.count("num_deformations", num_deformations, 0)

    def build(self, input_shape: Sequence[tuple]) -> None:
        (_, capsules, width), (_, parts, _), _ = input_shape
        dtype, units, ways = self.variable_dtype, self.hidden_units, self.num_deformations
        self.hidden = EachItsOwn((capsules, width, units), dtype=dtype, name="hidden")
        shape = (capsules, units, 6 + 1 + ways)
        self.describe = EachItsOwn(shape, start=0.1, dtype=dtype, name="describe")
        self.relations = self.weight("relations", (capsules, 6, parts), starting_relations())  # S
        if ways:
            self.ways = self.weight("ways", (capsules, 2 * ways, 3 * parts))  # U
        self.log_scales = self.weight("log_scales", (2, 3 * parts))

    @property
    def scales(self) -> Tensor:
        """λ [2, 3·M], by row, and then by column and part."""
        return ops.exp(_GAIN * self.log_scales - 2) + _LEAST_SCALE

    def votes(self, poses: Tensor, amounts: Tensor) -> Tensor:
        """V [K, B, 2, 3·M] for the poses [K, B, 6] and c [K, B, R], in one batched product."""
        capsules, _, parts = self.relations.shape
        rows = ops.reshape(transform(self.relations, axis=1).poses(axis=1), [-1, 2, 3 * parts])
        last_row = constant([[[0] * 2 * parts + [1] * parts]] * capsules, rows)
        left, right = [ops.reshape(poses, [capsules, -1, 2, 3])], [rows, last_row]
        if self.num_deformations:
            left += [left[0][..., :2] * c[..., None, None] for c in ops.unstack(amounts, axis=2)]
            right.append(_GAIN * self.ways)
        terms = ops.concatenate(left, axis=3)
        votes = ops.matmul(
            ops.reshape(terms, [capsules, -1, terms.shape[3]]), ops.concatenate(right, axis=1)
        )
        return ops.reshape(votes, [capsules, -1, 2, 3 * parts])

    def call(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        summaries, x, d = map(widen, inputs)
        described = self.describe(ops.relu(self.hidden(ops.swapaxes(summaries, 0, 1))))
        poses = transform(described[..., :6]).poses()  # [K, B, 6]
        x = ops.reshape(ops.swapaxes(x, 1, 2), [-1, *self.log_scales.shape])  # [B, 2, 3·M]
        misses = (self.votes(poses, described[..., 7:]) - x) * (0.5**0.5 / self.scales)
        surprise = 1.5 * ops.log(1 + misses * misses) + ops.log(math.sqrt(8) * self.scales)
        fits = -ops.sum(surprise * ops.tile(d, [1, 3])[:, None], axis=(2, 3))
        return {
            "fits": ops.transpose(fits),
            "log_presences": ops.log_softmax(_GAIN * ops.transpose(described[..., 6])),
            "poses": ops.swapaxes(poses, 0, 1),
        }

    def get_config(self) -> dict[str, Any]:
        names = ("hidden_units", "num_deformations")
        return super().get_config() | {name: getattr(self, name) for name in names}


def balanced(logits: Tensor) -> Tensor:
    """softmax(logits) [B, K], moved toward equal shares of the batch by Sinkhorn's scaling."""
    shares = ops.stop_gradient(ops.softmax(logits)) + 1e-30  # No capsule is beyond rescue.
    for _ in range(_BALANCING_ROUNDS):
        shares = shares / sum_over_replicas(ops.sum(shares, axis=0))
        shares = shares / ops.sum(shares, axis=1, keepdims=True)
    return shares
