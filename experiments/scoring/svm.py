"""An RBF support vector machine that solves `sklearn.svm.SVC`'s problem in less time.

Each pair of classes is solved by libsvm, on a kernel matrix from BLAS, for a working set of
the samples. Samples that violate the margin then join the set, until none is left. The
others would have had no weight, so the solution is that of the whole pair.

Many small classes make too many pairs to hand over singly. libsvm then gets a block at a time.
"""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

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
_SMALL_CLASS = 100  # Samples, on average.
_GROUP_SAMPLES = 1000
_SCORED_VALUES = 2**24


class _Duels(NamedTuple):
    """Solutions for some pairs of classes, each pair numbered as first · classes + second."""

    samples: np.ndarray  # [K] support vectors
    their_pairs: np.ndarray  # [K]
    weights: np.ndarray  # [K], positive for the pair's first class
    pairs: np.ndarray  # [P]
    biases: np.ndarray  # [P]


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
        self._classes = classes = membership.shape[1]

        jobs: list
        if len(features) <= _SMALL_CLASS * classes and (membership.sum(axis=1) == 1).all():
            labels = membership.argmax(axis=1)
            group_of = np.cumsum(np.bincount(labels)) // _GROUP_SAMPLES  # [classes]
            solve = functools.partial(self._fit_groups, features, labels, group_of)
            jobs = list(itertools.combinations_with_replacement(np.unique(group_of), 2))
        else:
            solve = functools.partial(self._fit_pair, features, membership)
            jobs = list(itertools.combinations(range(classes), 2))
        threads = min(joblib.cpu_count(), _MOST_THREADS, len(jobs))
        with threadpool_limits(1 if threads > 1 else None), ThreadPoolExecutor(threads) as pool:
            duels = _Duels(*map(np.concatenate, zip(*pool.map(solve, jobs), strict=True)))

        # Pairs share most of their support vectors, so prediction needs one kernel for all.
        used, rows = np.unique(duels.samples, return_inverse=True)
        order = np.argsort(duels.pairs)
        self._vectors, self._biases = features[used], duels.biases[order]
        self._pairs = np.divmod(duels.pairs[order], classes)  # (first [P], second [P])
        columns = np.searchsorted(duels.pairs[order], duels.their_pairs)
        self._weights = scipy.sparse.csc_array(
            (duels.weights, (rows, columns)), shape=(len(used), len(order))
        )  # [support vectors, pairs]
        return self

    def _fit_pair(self, features: np.ndarray, membership: np.ndarray, pair: tuple) -> _Duels:
        first, second = membership[:, pair].T
        samples = np.flatnonzero(first != second)
        signs = np.where(first[samples], 1, -1)
        support, weights, bias = samples[:0], np.zeros(0), float(np.sign(signs.sum()))
        if len(np.unique(signs)) == 2:
            support, weights, bias = self._solve(features[samples], signs)
        number = np.array([pair[0] * self._classes + pair[1]])
        return _Duels(
            samples[support], number.repeat(len(support)), weights, number, np.array([bias])
        )

    def _fit_groups(
        self, features: np.ndarray, labels: np.ndarray, group_of: np.ndarray, groups: tuple
    ) -> _Duels:
        """Every pair with one class in each of the two groups, which may be the same."""
        samples = np.flatnonzero(np.isin(group_of[labels], groups))
        present = np.unique(labels[samples])
        if len(present) < 2:
            return _Duels(samples[:0], samples[:0], np.zeros(0), samples[:0], np.zeros(0))
        svm = self._solve_exactly(features[samples], labels[samples])
        sign = -1 if len(present) == 2 else 1  # scikit-learn turns a lone pair round.
        # Row r holds a sample's weight in its duel with the r-th of the other classes.
        rival, vector = np.nonzero(svm.dual_coef_)
        weights, support = sign * svm.dual_coef_[rival, vector], samples[svm.support_[vector]]
        own = labels[support]
        rival = present[rival + (present[rival] >= own)]
        first, second = (present[side] for side in np.triu_indices(len(present), 1))

        def numbered(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            is_wanted = (group_of[a] == groups[0]) & (group_of[b] == groups[1])
            return is_wanted, (a * self._classes + b)[is_wanted]

        kept, their_pairs = numbered(np.minimum(own, rival), np.maximum(own, rival))
        is_wanted, pairs = numbered(first, second)
        biases = sign * svm.intercept_[is_wanted]
        return _Duels(support[kept], their_pairs, weights[kept], pairs, biases)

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
        one_hot = scipy.sparse.eye_array(self._classes, format="csr")
        first, second = (one_hot[side] for side in self._pairs)  # [pairs, classes]
        sides = first - second

        def score(block: np.ndarray) -> np.ndarray:
            decisions = _kernel_product(block, self._vectors, self._weights, self._gamma)
            decisions += self._biases
            votes = (decisions > 0) @ sides + second.sum(axis=0)
            confidence = decisions @ sides
            return votes + confidence / (3 * (np.abs(confidence) + 1))

        # A thousand classes make half a million pairs.
        count = len(features) * len(self._biases) // _SCORED_VALUES + 1
        return np.concatenate([score(b) for b in np.array_split(features - self._centre, count)])
