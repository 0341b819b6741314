"""What the codes say of a set: neighbours, a map, clusters and outliers."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors

NEIGHBOURS = 12

_COMPONENTS = 50
_MOST_CLUSTERS = 20
_FEWEST_OUTLIERS, _OUTLIER_SHARE = 24, 0.01


class Neighbours(NamedTuple):
    distances: np.ndarray  # [N, K], nearest first
    indices: np.ndarray  # [N, K]


def neighbours_of(rows: np.ndarray) -> Neighbours:
    index = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(rows) - 1), algorithm="brute")
    return Neighbours(*index.fit(rows).kneighbors())


def reduced(codes: np.ndarray) -> np.ndarray:
    """The main axes of [N, F], which are all that the map and the clusters need."""
    # t-SNE cannot start from codes that are all the same.
    jitter = np.random.default_rng(0).normal(0, 1e-5 * (codes.std() or 1), codes.shape)
    return PCA(min(_COMPONENTS, *codes.shape), random_state=0).fit_transform(codes + jitter)


def layout(codes: np.ndarray) -> np.ndarray:
    """t-SNE's places [N, 2], in the unit square, with the map's long axis across."""
    places = TSNE(perplexity=min(30, len(codes) / 4), random_state=0).fit_transform(codes)
    places = PCA().fit_transform(places)
    return (places - places.min(axis=0)) / np.ptp(places, axis=0).max()


def clusters_of(codes: np.ndarray) -> np.ndarray:
    """k-means, numbered from the largest. It errs towards many, which are purer to label."""
    count = int(np.clip(np.sqrt(len(codes) / 4), 2, _MOST_CLUSTERS))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters = KMeans(count, n_init=5, random_state=0).fit_predict(codes)
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def outliers(near: Neighbours, glances: np.ndarray) -> dict[str, list[int]]:
    """The strangest images first: by their `content`, and by their `exposure`.

    Codes are made to ignore exposure, and those of a blank or of noise may look ordinary.
    """
    grey = glances.mean(axis=3)
    contrast = grey.std(axis=(1, 2)) + 0.002
    detail = sum(np.abs(np.diff(grey, axis=axis)).mean(axis=(1, 2)) for axis in (1, 2)) + 0.001
    colour = np.ptp(glances, axis=3).mean(axis=(1, 2))
    traits = np.stack([grey.mean(axis=(1, 2)), np.log(contrast), np.log(detail), colour], axis=1)
    exposure = neighbours_of(traits / (traits.std(axis=0) + 0.01))
    count = min(max(_FEWEST_OUTLIERS, round(_OUTLIER_SHARE * len(grey))), -(-len(grey) // 10))
    return {
        kind: np.argsort(-found.distances.mean(axis=1), kind="stable")[:count].tolist()
        for kind, found in (("content", near), ("exposure", exposure))
    }
