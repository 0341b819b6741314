"""The sparse mask, and the lifetime statistics that keep every capsule in use."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from capsules import checks
from capsules.backend import Tensor, sum_over_replicas
from capsules.layers import masks
from capsules.layers.ops import length, widen

UPSTREAM_BAND = (0.03, 0.12)  # For 16 capsules.


def band_for(num_capsules: int) -> tuple[float, float]:
    """The band of win frequencies that suits L capsules: 0.48 / L to 1.92 / L.

    Frequencies sum to 1, so a band must include 1 / L. For 16 this is upstream's 0.03 to 0.12.
    """
    scale = 16 / checks.count("num_capsules", num_capsules)
    return UPSTREAM_BAND[0] * scale, min(1.0, UPSTREAM_BAND[1] * scale)


def filled_band(
    low: float | None, high: float | None, usual: tuple[float, float]
) -> tuple[float, float]:
    """The band as given, with the usual edge for one that is not."""
    return checks.band(usual[0] if low is None else low, usual[1] if high is None else high)


@keras.saving.register_keras_serializable(package="capsules")
class SparseMask(keras.layers.Layer):
    """Ranks capsules by routing support and fades out all but the top few.

        rank = the place of support_j · boost_j, largest first, from 0
        mask_j = exp(−γ·rank_j / (L − 1)), or 0 where that is below 0.01

    Each training step moves `frequency` toward the share of the batch in which a capsule
    ranks first. The `Boosting` callback turns that into `boost`. Both are saved with the
    model, and inference changes neither.

    Args:
        num_types: P, the types of the `PrimaryCaps` below. Support takes the largest
            coupling in each group of P inputs. Use 1 above any other layer.
        mask_type: "weighted-routing" is the mask above, and the only one that keeps
            frequencies. "none" keeps all capsules. The others keep one: "routing" the
            best supported, "norm" the longest, and "label" that of the `labels` passed to
            the call, or the longest without them.
        support_grouping: "upstream" groups the inputs as the authors' code does, in runs of
            P. "paper" groups the P types at each position.
        gamma: γ, the steepness of the mask.
        ema_decay: The share of the old frequency that each step keeps.
        boost_factor: The size of one change to a boost.
        target_min_freq: A capsule that wins less often is boosted. By default 0.48 / L.
        target_max_freq: A capsule that wins more often loses boost, down to 1. By default
            1.92 / L.
        return_details: Also return the mask and the unboosted support.

    Input shape:
        [v [B, L, D], c [B, I, L]], from `LatentCaps(return_coupling=True)`.

    Output shape:
        mask·v [B, L, D], or (mask·v, mask [B, L], support [B, L]).
    """

    def __init__(
        self,
        num_types: int,
        *,
        mask_type: str = "weighted-routing",
        support_grouping: str = "upstream",
        gamma: float = 12.0,
        ema_decay: float = 0.99,
        boost_factor: float = 0.1,
        target_min_freq: float | None = None,
        target_max_freq: float | None = None,
        return_details: bool = False,
        **kwargs: Any,
    ) -> None:
        # Half precision would tie the ranks.
        super().__init__(**kwargs | {"autocast": False})
        self.num_types = checks.count("num_types", num_types)
        self.mask_type = checks.one_of("mask_type", mask_type, masks.MASK_TYPES)
        self.support_grouping = checks.one_of(
            "support_grouping", support_grouping, masks.SUPPORT_GROUPINGS
        )
        self.gamma = checks.number("gamma", gamma)
        self.ema_decay = checks.number("ema_decay", ema_decay, 0, 1)
        self.boost_factor = checks.number("boost_factor", boost_factor)
        filled_band(target_min_freq, target_max_freq, (0, 1))  # L is known only in `build`.
        self.target_min_freq: Any = target_min_freq
        self.target_max_freq: Any = target_max_freq
        self.return_details = bool(return_details)

    def build(self, input_shape: Sequence[tuple]) -> None:
        if len(input_shape) != 2 or np.ndim(input_shape[0]) == 0:
            raise ValueError(
                "SparseMask takes [capsules, coupling], from LatentCaps(return_coupling=True); "
                f"got the shape {input_shape}."
            )
        _, count, capsules = input_shape[1]
        if self.num_types > 1 and (count is None or count % self.num_types):
            raise ValueError(f"num_types={self.num_types} does not divide {count} input capsules.")
        self.target_min_freq, self.target_max_freq = filled_band(
            self.target_min_freq, self.target_max_freq, band_for(capsules)
        )

        def state(name: str, shape: tuple, value: str, dtype: str | None = None) -> keras.Variable:
            return self.add_weight(
                name=name,
                shape=shape,
                initializer=value,
                dtype=dtype,
                trainable=False,
                autocast=False,
            )

        # Saved files hold these by position: add new ones last.
        self.frequency = state("frequency", (capsules,), "zeros")
        self.boost = state("boost", (capsules,), "ones")
        self.steps = state("steps", (), "zeros", "int")
        self.last_boost_step = state("last_boost_step", (), "zeros", "int")

    def call(
        self, inputs: Sequence[Tensor], labels: Tensor | None = None, training: bool = False
    ) -> Tensor | tuple[Tensor, Tensor, Tensor]:
        capsules, coupling = (widen(tensor) for tensor in inputs)
        support = masks.routing_support(coupling, self.num_types, self.support_grouping)  # [B, L]
        mask = self.mask_of(capsules, support, labels)  # [B, L]
        if training and self.trainable and self.mask_type == "weighted-routing":
            self._update_frequency(masks.winners(support * self.boost))
        masked = mask[..., None] * capsules
        return (masked, mask, support) if self.return_details else masked

    def mask_of(self, capsules: Tensor, support: Tensor, labels: Tensor | None = None) -> Tensor:
        """The mask [B, L] for capsules [B, L, D] with the unboosted support [B, L]."""
        if self.mask_type == "weighted-routing":
            return masks.rank_mask(masks.ranks(support * self.boost), self.gamma, support.dtype)
        if self.mask_type == "none":
            return ops.ones_like(support)
        if self.mask_type == "routing":
            return masks.winners(support)
        if self.mask_type == "label" and labels is not None:
            return masks.multi_hot(labels, support.shape[1], support.dtype)
        return masks.winners(length(capsules))

    def _update_frequency(self, is_winner: Tensor) -> None:
        # Summed first, so that every replica writes the same value to its own copy.
        wins = sum_over_replicas(ops.sum(is_winner, axis=0))  # [L]
        share = ops.divide_no_nan(wins, ops.sum(wins))
        average = self.ema_decay * self.frequency + (1 - self.ema_decay) * share
        self.frequency.assign(ops.where(ops.equal(self.steps, 0), share, average))
        self.steps.assign(self.steps + 1)

    def update_boost(self) -> None:
        """Raises the boost of each capsule below the band, and lowers those above it."""
        frequency, boost = self.frequency.numpy(), self.boost.numpy()
        lowered = np.maximum(1, boost - self.boost_factor)
        boost = np.where(frequency > self.target_max_freq, lowered, boost)
        boost = np.where(frequency < self.target_min_freq, boost + self.boost_factor, boost)
        self.boost.assign(boost)
        self.last_boost_step.assign(self.steps.numpy())

    def compute_output_shape(self, input_shape: Sequence[tuple]) -> tuple:
        capsules = tuple(input_shape[0])
        return (capsules, capsules[:2], capsules[:2]) if self.return_details else capsules

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "num_types": self.num_types,
            "mask_type": self.mask_type,
            "support_grouping": self.support_grouping,
            "gamma": self.gamma,
            "ema_decay": self.ema_decay,
            "boost_factor": self.boost_factor,
            "target_min_freq": self.target_min_freq,
            "target_max_freq": self.target_max_freq,
            "return_details": self.return_details,
        }
