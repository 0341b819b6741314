"""A classifier's answers to a task, and the row that reports them."""

import dataclasses
from typing import Any

import numpy as np
import scipy.stats

from experiments.scoring.classifiers import Classifier, predictions
from experiments.scoring.protocols import Task

Row = dict[str, Any]  # A result, as its JSON holds it.

OWN_CLASSIFIER = "own"
OWN_DETAILS: Row = {"features": "scores", "classifier": OWN_CLASSIFIER}


def fitted_details(
    task: Task, features: str, classifier: Classifier, errors: np.ndarray | None
) -> Row:
    """What a row says of a fitted classifier. `errors` [N] are those of any reconstructions."""
    drawn = {} if errors is None else {"reconstruction_error": round(float(errors.mean()), 4)}
    return {
        "features": features,
        "classifier": classifier.name,
        "classifier_settings": classifier.settings(),
        "train_set": task.fit.name,
        "train_size": len(task.fit.split),
    } | drawn


@dataclasses.dataclass(frozen=True)
class Result:
    """One classifier's scores [N, classes] for a task, and what is known of how they came."""

    task: Task
    scores: np.ndarray
    details: Row

    @property
    def labels(self) -> np.ndarray:
        assert self.task.scored.split.labels is not None
        return self.task.scored.split.labels

    @property
    def predicted(self) -> np.ndarray:
        return predictions(self.scores, self.labels)

    @property
    def right(self) -> int:
        return int((self.predicted == self.labels).reshape(len(self.labels), -1).all(axis=1).sum())

    @property
    def accuracy(self) -> float:
        return self.right / len(self.labels)

    def row(self) -> Row:
        count = len(self.labels)
        interval = scipy.stats.binomtest(self.right, count).proportion_ci(0.95, "wilson")
        return {
            "protocol": self.task.protocol,
            "features": self.details["features"],
            "test_set": self.task.scored.name,
            "accuracy": self.accuracy,
            "interval": [round(float(interval.low), 5), round(float(interval.high), 5)],
            "chance": self.task.chance,
            "test_size": count,
        } | self.details
