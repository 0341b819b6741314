"""Where a user's next few minutes of labelling are best spent."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

_CANDIDATES_EACH = 5
_ODDS_AGAINST = 5


def worth_labelling(codes: np.ndarray, probabilities: np.ndarray, count: int) -> np.ndarray:
    """Indices of images that are close calls, and unlike each other.

    The closest calls are clustered, and each cluster sends its most central one, as in
    "Diverse mini-batch Active Learning" (Zhdanov, 2019).
    """
    second, first = np.sort(probabilities, axis=1)[:, -2:].T
    candidates = np.argsort(first - second, kind="stable")[: _CANDIDATES_EACH * count]
    if len(candidates) <= count:
        return candidates
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # For copies.
        distances = KMeans(count, n_init=3, random_state=0).fit_transform(codes[candidates])
    return candidates[np.unique(distances.argmin(axis=0))]


def doubtful(left_out: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Indices of the labels [N] that the others speak against, the worst first.

    `left_out` [N, classes] are the probabilities from fits that did not see the image.
    """
    own, best = left_out[np.arange(len(labels)), labels], left_out.max(axis=1)
    found = np.flatnonzero(best > _ODDS_AGAINST * own)
    return found[np.argsort(own[found] / best[found], kind="stable")]
