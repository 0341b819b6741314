"""The object capsules, and the likelihood of the parts under their votes.

Axes: B batch, K object capsules, M votes of each, which are as many as the parts.
"""

import math
from typing import Any

import keras
from keras import ops

from capsules import checks
from capsules.backend import Tensor
from capsules.layers.ops import widen
from capsules.scae.mlps import EachItsOwn, FullPrecision
from capsules.scae.transforms import Affine, transform

DUMMY_WEIGHT = DUMMY_DENSITY = 0.01  # Of the component that takes whatever no vote explains.

_LEAST_SCALE = 0.01


def starting_relations() -> keras.initializers.Initializer:
    return keras.initializers.RandomUniform(-0.064, 0.064)


@keras.saving.register_keras_serializable(package="capsules")
class ObjectCaps(FullPrecision):
    """K capsules, each of which says whether its object is there, and where its M parts should be.

    Each has two MLPs of its own, which give a pose o_k, deformations Δ_km, logits and raw scales.

        V_km = A(o_k) · A(S_km + Δ_km)
        a_km = sigmoid(capsule logit + noise) · sigmoid(vote logit + noise)
        λ_km = softplus(raw + 0.5) + 0.01

    Args:
        num_votes: M.
        hidden_units: Of both MLPs.
        num_features: The numbers that pass from the first to the second.
        similarity: Whether the maps only turn, scale and move.

    Input shape:
        [B, K, width], as from `SetTransformer`. The call also takes `noise` [B, K, 1 + M], for
        each capsule's logit and then those of its votes.

    Output shape:
        A dictionary of `votes` V [B, K, 6, M]; `scales` λ and `log_presences` ln a [B, K, M];
        `poses` A(o) [B, K, 6]; and `logits` (the capsules', with noise) and `deformations`
        (½·Σ Δ²) [B, K].
    """

    def __init__(
        self,
        num_votes: int = 40,
        *,
        hidden_units: int = 128,
        num_features: int = 32,
        similarity: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_votes = checks.count("num_votes", num_votes)
        self.hidden_units = checks.count("hidden_units", hidden_units)
        self.num_features = checks.count("num_features", num_features)
        self.similarity = bool(similarity)

    def build(self, input_shape: tuple) -> None:
        _, capsules, width = input_shape
        votes, hidden, features = self.num_votes, self.hidden_units, self.num_features

        def linear(name: str, inputs: int, outputs: int, use_bias: bool = True) -> EachItsOwn:
            shape = (capsules, inputs, outputs)
            return EachItsOwn(shape, use_bias, dtype=self.variable_dtype, name=name)

        self.first_hidden = linear("first_hidden", width, hidden)
        self.features = linear("features", hidden, features)
        self.second_hidden = linear("second_hidden", features + 1, hidden)
        self.deform = linear("deform", hidden, 6 * votes, use_bias=False)
        self.describe = linear("describe", hidden, 6 + 1 + 2 * votes)
        self.relations = self.weight("relations", (capsules, 6, votes), starting_relations())  # S

    def call(self, summaries: Tensor, noise: Tensor | None = None) -> dict[str, Tensor]:
        capsules, _, votes = self.relations.shape
        features = self.features(ops.relu(self.first_hidden(ops.swapaxes(widen(summaries), 0, 1))))
        with_one = ops.pad(features, [[0, 0], [0, 0], [0, 1]], constant_values=1)
        hidden = ops.relu(self.second_hidden(with_one))  # [K, B, units]
        deltas = ops.reshape(ops.swapaxes(self.deform(hidden), 0, 1), [-1, capsules, 6, votes])
        described = ops.swapaxes(self.describe(hidden), 0, 1)
        raw_pose, logits, raw_scales = ops.split(described, [6, 7 + votes], axis=2)

        pose = transform(raw_pose[:, :, None], self.similarity)  # Each entry is [B, K, 1].
        relations = transform(self.relations + deltas, self.similarity, axis=2)  # [B, K, M]
        logits = logits if noise is None else logits + noise
        log_sigmoids = -ops.softplus(-logits)
        return {
            "votes": (pose @ relations).poses(axis=2),
            "scales": ops.softplus(raw_scales + 0.5) + _LEAST_SCALE,
            "log_presences": log_sigmoids[..., :1] + log_sigmoids[..., 1:],
            "poses": pose.poses()[:, :, 0],
            "logits": logits[..., 0],
            "deformations": ops.sum(ops.square(deltas), axis=(2, 3)) / 2,
        }

    def get_config(self) -> dict[str, Any]:
        names = ("num_votes", "hidden_units", "num_features", "similarity")
        return super().get_config() | {name: getattr(self, name) for name in names}


def log_normal(squared_distances: Tensor, scales: Tensor, dimensions: int) -> Tensor:
    """ln N(x; V, λ²·I), from |x − V|² and λ."""
    spread = dimensions * (ops.log(scales) + math.log(2 * math.pi) / 2)
    return -squared_distances / (2 * ops.square(scales)) - spread


def explain_parts(objects: dict[str, Tensor], poses: Tensor) -> tuple[Tensor, Tensor]:
    """Scores the parts' poses x [B, M, 6], of which vote m predicts only part m.

        e_km = a_km · N(x_m; V_km, λ²_km·I)

    As in the authors' code, and unlike their equation, the weights a are not normalised.

    Returns:
        ln(Σ_k e_km + 0.0001) [B, M], and the posterior e_km / (Σ_k e_km + 0.0001) [B, K, M].
    """
    pairs = zip(Affine.of(objects["votes"], axis=2), Affine.of(poses[:, None]), strict=True)
    distances = sum(ops.square(vote - pose) for vote, pose in pairs)  # [B, K, M]
    # No e exceeds exp(22.2), and the dummy keeps the sum from 0, so it needs no logarithms.
    e = ops.exp(objects["log_presences"] + log_normal(distances, objects["scales"], 6))
    total = ops.sum(e, axis=1) + DUMMY_WEIGHT * DUMMY_DENSITY
    return ops.log(total), e / total[:, None]
