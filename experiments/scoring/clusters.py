"""Classification with no labels: clusters, which are then matched one to one with the classes."""

from collections.abc import Callable

import numpy as np
import scipy.optimize
import scipy.sparse.linalg
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from experiments.cli.errors import UserError

_COMPONENTS = 50
_NEIGHBOURS = 10


def _names(clusters: np.ndarray, membership: np.ndarray) -> np.ndarray:
    """The class of each cluster, matched one to one so that most images are named rightly."""
    in_cluster = np.eye(membership.shape[1])[clusters]  # [N, clusters]
    return scipy.optimize.linear_sum_assignment(in_cluster.T @ membership, maximize=True)[1]


def _need_images(count: int, least: int) -> None:
    if count < least:
        raise UserError(f"{count} images are too few to cluster. Raise --train_size.")


def fit_kmeans(features: np.ndarray, membership: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """As `fit_clusters`, by k-means. The result scores an image by its nearness to each centre."""
    _need_images(*membership.shape)
    means = KMeans(membership.shape[1], n_init=10, random_state=0).fit(features)
    cluster_of_class = np.argsort(_names(means.labels_, membership))
    return lambda new: -means.transform(new)[:, cluster_of_class]


def fit_clusters(
    features: np.ndarray, membership: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Spectral clustering (Ng, Jordan and Weiss, 2002) of the graph of nearest neighbours.

    `membership` [N, classes] gives the number of clusters, and then their names. The result
    scores a new image by the share of its neighbours in each cluster.
    """
    count, classes = membership.shape
    _need_images(count, 1 + max(classes + 1, _NEIGHBOURS))
    pca = PCA(min(_COMPONENTS, *features.shape), random_state=0).fit(features)
    index = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(pca.transform(features))
    graph = index.kneighbors_graph()
    graph = graph + graph.T
    scale = scipy.sparse.diags_array(np.asarray(graph.sum(axis=1)).ravel() ** -0.5)
    # scikit-learn's own solver inverts this matrix, which is too slow for 60,000 images.
    start = np.random.default_rng(0).random(count)
    _, vectors = scipy.sparse.linalg.eigsh(scale @ graph @ scale, classes, which="LA", v0=start)
    clusters = KMeans(classes, n_init=10, random_state=0).fit_predict(normalize(vectors))

    votes = np.eye(classes)[_names(clusters, membership)[clusters]]
    return lambda new: index.kneighbors_graph(pca.transform(new)) @ votes / _NEIGHBOURS
