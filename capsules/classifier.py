"""A classifier of codes that chooses its own settings, and whose confidences can be believed.

It is kernel ridge regression onto the classes. With Φ the Gaussian kernel's features (Nyström's,
for many labels), Y the centred one-hot labels and H = Φ(ΦᵀΦ + λ)⁻¹Φᵀ, the scores that image i
gets from a fit without it have a closed form:

    s_i = ((HY)_i − H_ii·Y_i) / (1 − H_ii)

So leave-one-out cross-validation costs no more than one fit. It chooses the kernel's width, λ,
and the factor that makes softmax(factor·s) a probability.
"""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import log_softmax, softmax
from sklearn.metrics.pairwise import rbf_kernel

_WIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)  # γ, times the mean squared distance between codes.
_RIDGES = (1e-3, 1e-2, 0.1, 1.0)
_UNTESTED = (1.0, 0.1, 8.0)  # The width, λ and factor where no class has a second label.
_LARGEST_FACTOR = 1000
_LABELS_FOR_WIDTH = 1500
_NEGLIGIBLE = 1e-6  # An eigenvalue of the kernel's matrix, whose diagonal is 1.
_CHUNK = 4096


class Fitted(NamedTuple):
    """`left_out` [N, classes] are each labelled image's probabilities from a fit without it.

    They are NaN for the only image of a class, which no such fit could name.
    """

    classifier: "CodeClassifier"
    left_out: np.ndarray


@dataclasses.dataclass(frozen=True)
class CodeClassifier:
    """softmax(exp(−γ·|code − anchors|²) · weights).

    A code that is far from every anchor gets the same probability for each class.

    >>> codes, labels = [[0.0], [0.1], [1.0], [1.1]], ["low", "low", "high", "high"]
    >>> classifier, left_out = CodeClassifier.fit(codes, labels)
    >>> str(classifier.classes[classifier.probabilities([[0.9]]).argmax()])
    'high'
    """

    classes: np.ndarray  # [classes]
    anchors: np.ndarray  # [M, F]
    weights: np.ndarray  # [M, classes]
    gamma: float
    ridge: float

    @classmethod
    def fit(cls, codes: Any, labels: Sequence[Any] | np.ndarray, anchors: int = 3000) -> Fitted:
        """From codes [N, …] and a label for each. Up to `anchors` labels, the kernel is exact."""
        codes = _flat(codes)
        classes, indices = np.unique(list(labels), return_inverse=True)
        if indices.shape != (len(codes),) or len(classes) < 2:
            raise ValueError(
                f"Give one label for each of the {len(codes)} codes, of two classes or more; got "
                f"{len(classes)} in shape {np.shape(labels)}."
            )
        order = _classes_in_turn(indices)
        spread = 2 * codes.var(axis=0).sum() or 1.0
        can_test = bool(np.bincount(indices).max() > 1)

        def trials(chosen: np.ndarray, width: float) -> Iterator[_Trial]:
            return _trials(codes[chosen], indices[chosen], anchors, width / spread, can_test)

        width = _UNTESTED[0]
        if can_test:
            few = order[: max(_LABELS_FOR_WIDTH, 2 * len(classes))]
            width = min(_WIDTHS, key=lambda each: min(trial.loss for trial in trials(few, each)))
        best = min(trials(order, width), key=lambda trial: trial.loss)
        kept = codes[order[:anchors]].astype(np.float32)
        classifier = cls(classes, kept, best.weights, float(width / spread), best.ridge)
        return Fitted(classifier, best.left_out[np.argsort(order)])

    def probabilities(self, codes: Any) -> np.ndarray:
        """[N, classes], in the order of `classes`."""
        codes, anchors = _flat(codes), np.float64(self.anchors)
        if codes.shape[1] != self.anchors.shape[1]:
            raise ValueError(
                f"A code must have {self.anchors.shape[1]} numbers; got {codes.shape[1]}."
            )
        scores = np.zeros((len(codes), len(self.classes)))
        for start in range(0, len(codes), _CHUNK):
            part = slice(start, start + _CHUNK)
            scores[part] = rbf_kernel(codes[part], anchors, self.gamma) @ self.weights
        return softmax(scores, axis=1)

    def save(self, path: str | os.PathLike[str], **extras: Any) -> None:
        """Writes an .npz of plain arrays, with any `extras` beside them."""
        with open(path, "wb") as file:
            np.savez_compressed(file, allow_pickle=False, **vars(self), **extras)

    @classmethod
    def load(cls, file: str | os.PathLike[str] | IO[bytes]) -> "CodeClassifier":
        with np.load(file) as stored:
            return cls(**{field.name: stored[field.name][()] for field in dataclasses.fields(cls)})


class _Trial(NamedTuple):
    loss: float
    ridge: float
    weights: np.ndarray  # [M, classes]
    left_out: np.ndarray  # [N, classes]


def _flat(codes: Any) -> np.ndarray:
    codes = np.asarray(codes, np.float64)
    if codes.ndim < 2 or not np.isfinite(codes).all():
        raise ValueError("Codes must be finite numbers, with a row for each image.")
    return codes.reshape(len(codes), np.prod(codes.shape[1:]))


def _classes_in_turn(indices: np.ndarray) -> np.ndarray:
    """A random order in which the classes take turns, so that any start of it has them all."""
    shuffled = np.random.default_rng(0).permutation(len(indices))
    by_class = shuffled[np.argsort(indices[shuffled], kind="stable")]
    sizes = np.bincount(indices)
    turns = np.arange(len(indices)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return by_class[np.argsort(turns, kind="stable")]


def _trials(
    codes: np.ndarray, indices: np.ndarray, anchors: int, gamma: float, can_test: bool
) -> Iterator[_Trial]:
    """One for each λ. The anchors are the first of the codes [N, F]."""
    kernel = rbf_kernel(codes, codes[:anchors], gamma)  # [N, M]
    values, axes = np.linalg.eigh(kernel[:anchors])
    values, axes = values[values > _NEGLIGIBLE], axes[:, values > _NEGLIGIBLE]
    axes = axes / np.sqrt(values)
    if len(codes) > anchors:  # Or else ΦᵀΦ is diagonal already.
        values, turn = np.linalg.eigh(axes.T @ (kernel.T @ kernel) @ axes)
        axes = axes @ turn
    features = kernel @ axes  # Φ [N, R], with ΦᵀΦ = diag(values)
    del kernel

    sizes = np.bincount(indices)
    targets = (indices[:, None] == np.arange(len(sizes))) - 1 / len(sizes)  # Y [N, classes]
    projected, is_tested = features.T @ targets, sizes[indices] > 1
    for ridge in _RIDGES if can_test else _UNTESTED[1:2]:
        shrink = 1 / (values + ridge)
        solution = shrink[:, None] * projected
        own_share = np.einsum("nr,nr,r->n", features, features, shrink)[:, None]  # H_ii
        scores = (features @ solution - own_share * targets) / (1 - own_share)
        factor, loss = _UNTESTED[2], 0.0
        if can_test:
            factor, loss = _calibrated(scores[is_tested], indices[is_tested])
        left_out = np.where(is_tested[:, None], softmax(factor * scores, axis=1), np.nan)
        yield _Trial(loss, ridge, factor * axes @ solution, left_out)


def _calibrated(scores: np.ndarray, indices: np.ndarray) -> tuple[float, float]:
    """The factor that gives the least log loss, and that loss.

    As in Platt's scaling, one error is assumed beside the N labels. A few that happen to be all
    right would otherwise give certainty.
    """
    count = len(indices)
    doubt = 1 / (count + 2)

    def loss(log_factor: float) -> float:
        logs = log_softmax(np.exp(log_factor) * scores, axis=1)
        own = logs[np.arange(count), indices]
        others = (logs.sum(axis=1) - own) / (scores.shape[1] - 1)
        return -np.mean((1 - doubt) * own + doubt * others)

    best = scipy.optimize.minimize_scalar(
        loss, bounds=(0, np.log(_LARGEST_FACTOR)), options={"xatol": 1e-3}
    )
    return float(np.exp(best.x)), float(best.fun)
