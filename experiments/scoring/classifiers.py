"""The classifiers that are fitted to codes, with upstream's settings."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from capsules import checks
from experiments.cli.errors import UserError, blame_settings
from experiments.cli.overrides import check_names
from experiments.scoring.clusters import fit_clusters, fit_kmeans
from experiments.scoring.svm import FastSVC

# From features [N, F] to scores [N, classes].
Scorer = Callable[[np.ndarray], np.ndarray]

_CLUSTERINGS = {"clusters": fit_clusters, "kmeans": fit_kmeans}


@dataclasses.dataclass(frozen=True)
class Classifier:
    """An RBF `svm`, one-against-rest `logistic` regression, spectral `clusters` or `kmeans`.

    γ = None suits the features.
    """

    name: str = "svm"
    C: float = 100.0
    tol: float = 0.001
    gamma: float | str | None = None

    @classmethod
    def checked(cls, name: str, settings: dict[str, Any]) -> "Classifier":
        known = ("C", "tol", "gamma") if name == "svm" else ("C", "tol")
        check_names(f"{name}_hparams_override", settings, known)
        for key, value in settings.items():
            with blame_settings():
                if (key, value) != ("gamma", "scale") and checks.number(key, value) == 0:
                    raise UserError(f"{key} must be above 0.")
        return cls(name, **settings)

    def with_default_gamma(self, gamma: float | str) -> "Classifier":
        needs_one = self.name == "svm" and self.gamma is None
        return dataclasses.replace(self, gamma=gamma) if needs_one else self

    def settings(self) -> dict[str, Any]:
        if self.name in _CLUSTERINGS:
            return {}
        return {key: value for key in ("C", "gamma", "tol") if (value := getattr(self, key))}

    def fit(self, features: np.ndarray, labels: np.ndarray, classes: int) -> Scorer:
        """Labels are [N], or [N, objects]. A class with no example is never predicted."""
        membership = np.zeros((len(labels), classes), bool)
        np.put_along_axis(membership, labels.reshape(len(labels), -1), True, axis=1)
        seen = np.flatnonzero(membership.any(axis=0))
        if len(seen) < 2:
            raise UserError(
                "The classifier's training images are all of one class. "
                "Raise --train_size, or use data with two classes or more."
            )
        score: Scorer
        if self.name == "svm":
            svm = FastSVC(self.C, self.gamma or "scale", self.tol)
            score = svm.fit(features, membership[:, seen]).scores
        elif self.name in _CLUSTERINGS:
            score = _CLUSTERINGS[self.name](features, membership[:, seen])
        else:
            score = self._fit_logistic(features, membership[:, seen])

        def scores(features: np.ndarray) -> np.ndarray:
            result = np.full((len(features), classes), -np.inf)
            result[:, seen] = score(features)
            return result

        return scores

    def _fit_logistic(self, features: np.ndarray, membership: np.ndarray) -> Scorer:
        binary = LogisticRegression(
            alpha=1 / self.C, tol=self.tol, solver="liblinear", random_state=0
        )
        with warnings.catch_warnings():
            # It is upstream's solver, and the others give other scores. See requirements.txt.
            warnings.filterwarnings("ignore", "The solver 'liblinear'", FutureWarning)
            return OneVsRestClassifier(binary).fit(features, membership).predict_proba


def predictions(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The best class for each image; for two objects the best two, each beside its own label."""
    if labels.ndim == 1:
        return scores.argmax(axis=1)
    best = np.argsort(-scores, axis=1, kind="stable")[:, :2]
    is_swapped = (best[:, ::-1] == labels).sum(axis=1) > (best == labels).sum(axis=1)
    return np.where(is_swapped[:, None], best[:, ::-1], best)
