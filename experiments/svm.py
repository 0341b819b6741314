"""An RBF support vector machine that solves `sklearn.svm.SVC`'s problem in less time.

Each pair of classes is solved by libsvm, on a kernel matrix from BLAS, for a working set of
the samples. Samples that violate the margin then join the set, until none is left. The
others would have had no weight, so the solution is that of the whole pair.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import scipy.sparse
import sklearn
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

_FIRST_SAMPLES = 500  # Of each class.
# Samples this near the margin stay in the set, since they may well come to support it.
_MARGIN_SLACK = 0.15
_LARGEST_MATRIX_SIDE = 12_000  # 1.7 GB. Past it, libsvm computes the kernel as it goes.
_BLOCK_VALUES = 2**22
_MOST_THREADS = 8


def _rbf(a: np.ndarray, b: np.ndarray, gamma: float) -> np.ndarray:
    """exp(−γ·|a − b|²) for all pairs of rows."""
    kernel = (2 * gamma * a) @ b.T
    kernel -= gamma * np.einsum("ij,ij->i", a, a)[:, None]
    kernel -= gamma * np.einsum("ij,ij->i", b, b)
    return np.exp(kernel, out=kernel)


def _kernel_product(a: np.ndarray, b: np.ndarray, weights: np.ndarray, gamma: float) -> np.ndarray:
    """rbf(a, b) @ weights, a block of rows at a time."""
    blocks = np.array_split(a, len(a) * len(b) // _BLOCK_VALUES + 1)
    return np.concatenate([_rbf(block, b, gamma) @ weights for block in blocks])


class FastSVC:
    """One-against-one classification, for samples that may belong to several classes."""

    def __init__(self, C: float, gamma: float | str, tol: float) -> None:
        self.C, self.gamma, self.tol = C, gamma, tol

    def fit(self, features: np.ndarray, membership: np.ndarray) -> "FastSVC":
        """Fits features [N, F] to membership [N, classes], which is true for each class shown."""
        spread = features.var(dtype=np.float64) * features.shape[1]
        self._gamma = float(1 / (spread or 1) if self.gamma == "scale" else self.gamma)
        # Distances stay the same, and lose fewer digits.
        self._centre = features.mean(axis=0, dtype=np.float64).astype(features.dtype)
        features = features - self._centre
        self._classes = membership.shape[1]
        self._pairs = list(itertools.combinations(range(self._classes), 2))

        def fit_pair(pair: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, float]:
            first, second = membership[:, pair].T
            samples = np.flatnonzero(first != second)
            signs = np.where(first[samples], 1, -1)
            if len(np.unique(signs)) < 2:
                return samples[:0], np.zeros(0), float(np.sign(signs.sum()))
            support, weights, bias = self._solve(features[samples], signs)
            return samples[support], weights, bias

        threads = min(joblib.cpu_count(), _MOST_THREADS, max(len(self._pairs), 1))
        with threadpool_limits(1 if threads > 1 else None), ThreadPoolExecutor(threads) as pool:
            solutions = list(pool.map(fit_pair, self._pairs))

        # Pairs share most of their support vectors, so prediction needs one kernel for all.
        used = np.unique(np.concatenate([support for support, _, _ in solutions]))
        self._vectors = features[used]
        self._solutions = [
            (np.searchsorted(used, support), weights) for support, weights, _ in solutions
        ]
        self._biases = np.array([bias for _, _, bias in solutions])
        return self

    def _solve(self, x: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The support vectors' indices, their signed weights, and the bias."""
        rng = np.random.default_rng(0)
        in_set = np.zeros(len(x), bool)
        for sign in (1, -1):
            in_set[rng.permutation(np.flatnonzero(signs == sign))[:_FIRST_SAMPLES]] = True
        was_dropped = np.zeros(len(x), bool)
        while True:
            working = np.flatnonzero(in_set)
            svm = self._solve_exactly(x[working], signs[working])
            support, weights, bias = working[svm.support_], svm.dual_coef_[0], svm.intercept_[0]
            if in_set.all():
                return support, weights, bias
            margins = signs * (_kernel_product(x, x[support], weights, self._gamma) + bias)
            if not (margins[~in_set] < 1 - self.tol).any():
                return support, weights, bias
            is_near = margins < 1 + _MARGIN_SLACK
            # A sample leaves only once, so the set cannot go round in circles.
            leaves = in_set & ~is_near & ~was_dropped
            was_dropped |= leaves
            outside = np.flatnonzero(~in_set & is_near)
            in_set[outside[np.argsort(margins[outside])[: max(len(working), _FIRST_SAMPLES)]]] = (
                True
            )
            in_set[leaves] = False

    def _solve_exactly(self, x: np.ndarray, signs: np.ndarray) -> SVC:
        with sklearn.config_context(assume_finite=True):
            if len(x) > _LARGEST_MATRIX_SIDE:
                return SVC(C=self.C, gamma=self._gamma, tol=self.tol, cache_size=1000).fit(x, signs)
            kernel = _rbf(x, x, self._gamma)
            return SVC(C=self.C, kernel="precomputed", tol=self.tol).fit(kernel, signs)

    def scores(self, features: np.ndarray) -> np.ndarray:
        """[N, classes]: the duels that each class wins, plus under half a vote for confidence."""
        sizes = [len(support) for support, _ in self._solutions]
        rows, values = (np.concatenate(part) for part in zip(*self._solutions, strict=True))
        weights = scipy.sparse.csr_array(
            (values, (rows, np.repeat(np.arange(len(sizes)), sizes))),
            shape=(len(self._vectors), len(sizes)),
        )  # [support vectors, pairs]
        one_hot = scipy.sparse.eye_array(self._classes, format="csr")
        first, second = (one_hot[side] for side in np.transpose(self._pairs))  # [pairs, classes]

        def score(block: np.ndarray) -> np.ndarray:
            decisions = _kernel_product(block, self._vectors, weights, self._gamma) + self._biases
            votes = (decisions > 0) @ first + (decisions <= 0) @ second
            confidence = decisions @ (first - second)
            return votes + confidence / (3 * (np.abs(confidence) + 1))

        # A thousand classes make half a million pairs.
        blocks = np.array_split(
            features - self._centre, len(features) * len(sizes) // _BLOCK_VALUES + 1
        )
        return np.concatenate([score(block) for block in blocks])
