"""Whether one change to an image is one move of its code, whatever the image shows.

Each digit n is shown before and after the same change, with all else held fixed:

    Δ_nj = v_nj(after) − v_nj(before)                 how its capsule j moves
    d_nj = Σ_k m_kj²·Δ_kj / Σ_k m_kj², over k ≠ n     how that capsule moves for the other digits

The mask m is that of the image before, so a capsule counts as far as the decoder is shown it.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

_TINY = 1e-12


@dataclasses.dataclass(frozen=True)
class Change:
    """What one change does to some digits and to their codes.

    Attributes:
        images: Before and after, [2, N, H, W, C].
        latent: Their unmasked codes, [2, N, L, D].
        mask: m [N, L].
        decode: From masked codes to images.
    """

    images: np.ndarray
    latent: np.ndarray
    mask: np.ndarray
    decode: Callable[[np.ndarray], np.ndarray]

    @functools.cached_property
    def _own_move(self) -> np.ndarray:
        return self.latent[1].astype(np.float64) - self.latent[0]  # Δ [N, L, D]

    @functools.cached_property
    def _others_move(self) -> np.ndarray:
        weights = np.square(self.mask.astype(np.float64))[..., None]
        weighted = weights * self._own_move
        others = weights.sum(axis=0) - weights
        return np.where(others > _TINY, weighted.sum(axis=0) - weighted, 0) / (others + _TINY)

    @functools.cached_property
    def drawings(self) -> np.ndarray:
        """[2, N, H, W, C], from the code before, and from that code moved by d."""
        codes = self.latent[0], self.latent[0] + self._others_move
        return np.stack([self.decode(self.mask[..., None] * code) for code in codes])

    def consistency(self) -> float:
        """The mean cosine of m·Δ and m·d: 1 if all digits move alike, and 0 if unrelated."""
        own, others = (self.mask[..., None] * move for move in (self._own_move, self._others_move))
        lengths = np.linalg.norm(own, axis=(1, 2)) * np.linalg.norm(others, axis=(1, 2))
        return float(np.mean((own * others).sum(axis=(1, 2)) / np.maximum(lengths, _TINY)))

    def drawn_share(self) -> float:
        """How much of the pixels' squared change the move d makes the decoder draw.

        It is 1 for all of it, 0 for no better than drawing no change, and negative for worse.
        """
        wanted, drawn = (after - before for before, after in (self.images, self.drawings))
        return float(1 - np.square(wanted - drawn).sum() / max(np.square(wanted).sum(), _TINY))
