"""Finds images that are one picture, perhaps resized, recompressed, relit, cropped or turned.

Codes move with JPEG's noise as much as with a change of subject, so pixels have the last word.
Most digits 1 are alike in their pixels too, so a copy must also stand out from the neighbours.
"""

import itertools

import numpy as np
import scipy.sparse.csgraph
from sklearn.preprocessing import normalize

from experiments.exploring.structure import Neighbours, neighbours_of

_SIDE = 24
# Distances between pictures of mean 0 and length 1. 0.2 is a correlation of 0.98.
_ALWAYS, _AT_MOST = 0.02, 0.2
# These are shares of the distance to an image's last neighbour.
_NEARER, _NEARER_ALIGNED, _NEARER_CODE = 0.4, 0.3, 0.6
_CROPS = (0.96, 0.92, 0.88, 0.84, 0.8)  # Shares of the side that a copy may keep.
_PLAIN = 1e-3


def glances_at(pictures: np.ndarray) -> np.ndarray:
    """Bytes [N, S, S, C] → floats [N, 24, 24, C]."""
    whole = _window(pictures.shape[1], 1, 0)
    return np.stack([_seen_through(picture, whole[None])[0] for picture in pictures])


def groups_of(pictures: np.ndarray, near: Neighbours) -> list[list[int]]:
    """Among bytes [N, S, S, C] with these neighbours by code. The closest come first."""
    shapes = _shapes(glances_at(pictures))
    alike = neighbours_of(shapes)
    allowed, allowed_aligned = (
        np.clip(share * alike.distances[:, -1], _ALWAYS, _AT_MOST)
        for share in (_NEARER, _NEARER_ALIGNED)
    )
    is_copy = alike.distances <= allowed[:, None]
    pairs = {(a, alike.indices[a, k]): alike.distances[a, k] for a, k in np.argwhere(is_copy)}

    # Aligning is slow, so the codes say which pairs are worth it.
    side, is_candidate = pictures.shape[1], near.distances <= _NEARER_CODE * near.distances[:, -1:]
    crops = [np.stack([_window(side, kept, at) for at in np.linspace(0, 1, 5)]) for kept in _CROPS]
    for first in np.flatnonzero(is_candidate.any(axis=1)):
        others = near.indices[first, is_candidate[first]]
        correlations = (_shapes(_variants(pictures[first], crops)) @ shapes[others].T).max(axis=0)
        for other, distance in zip(others, np.sqrt(np.abs(2 - 2 * correlations)), strict=True):
            if distance <= allowed_aligned[first]:
                pairs.setdefault((first, other), distance)

    graph = scipy.sparse.dok_array((len(pictures),) * 2)
    for pair in pairs:
        graph[pair] = 1
    _, group_of = scipy.sparse.csgraph.connected_components(graph, directed=False)
    closest_first = dict.fromkeys(group_of[a] for a, _ in sorted(pairs, key=pairs.__getitem__))
    return [np.flatnonzero(group_of == group).tolist() for group in closest_first]


def _shapes(glances: np.ndarray) -> np.ndarray:
    """Rows without brightness and contrast. A plain picture keeps its brightness."""
    flat = glances.reshape(len(glances), -1)
    brightness = flat.mean(axis=1, keepdims=True)
    is_plain = flat.std(axis=1, keepdims=True) < _PLAIN
    return np.where(is_plain, brightness / np.sqrt(flat.shape[1]), normalize(flat - brightness))


def _window(side: int, kept: float, place: float) -> np.ndarray:
    """Weights [24, side] that resample a share of one axis, from its start (0) to its end (1).

    Used on both axes, they also bring bytes to [0, 1].
    """
    centres = side * (place * (1 - kept) + kept * (np.arange(_SIDE) + 0.5) / _SIDE)
    reach = max(1, side * kept / _SIDE)
    weights = np.maximum(0, 1 - np.abs(np.arange(side) + 0.5 - centres[:, None]) / reach)
    return (weights / weights.sum(axis=1, keepdims=True) / np.sqrt(255)).astype(np.float32)


def _seen_through(picture: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """[S, S, C] through each of [W, 24, S] down and each across: [W·W, 24, 24, C]."""
    rows = windows.reshape(-1, windows.shape[2])
    seen = rows @ np.moveaxis(picture, 2, 0).astype(np.float32) @ rows.T  # [C, W·24, W·24]
    seen = seen.reshape(-1, len(windows), _SIDE, len(windows), _SIDE).transpose(1, 3, 2, 4, 0)
    return seen.reshape(-1, _SIDE, _SIDE, picture.shape[2])


def _variants(picture: np.ndarray, crops: list[np.ndarray]) -> np.ndarray:
    """Its crops, and its quarter turns and mirrorings."""
    (whole,) = glances_at(picture[None])
    turned = [np.rot90(each, k) for each, k in itertools.product((whole, whole[::-1]), range(4))]
    return np.concatenate([turned, *(_seen_through(picture, windows) for windows in crops)])
