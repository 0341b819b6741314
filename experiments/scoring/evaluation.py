"""Scores runs on tasks."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.stats

import data
from experiments.probing.streaming import Extractor
from experiments.runs.code_cache import CodeCache
from experiments.runs.run import Run
from experiments.scoring.classifiers import Classifier, Scorer, predictions
from experiments.scoring.features import features_of
from experiments.scoring.protocols import Task

Row = dict[str, Any]  # A result, as its JSON holds it.

CODES = ("latent", "masked")
OWN_CLASSIFIER = "own"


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


class Evaluator:
    """Scores one run. It fits a classifier once for all the tasks that share its images."""

    def __init__(self, run: Run, source: data.Source, classifier: Classifier) -> None:
        self.run, self.source, self.classifier = run, source, classifier
        self.codes = CodeCache(run.model, run.path("cache"))
        self._fitted: dict[tuple[str, str], tuple[Extractor, Scorer, Classifier]] = {}

    def fitted(self, name: str, images: data.Split) -> tuple[Extractor, Scorer, Classifier]:
        key = name, images.fingerprint
        if key not in self._fitted:
            assert images.labels is not None and self.source.class_names is not None
            features = features_of(name, self.run, self.source, self.codes)
            classifier = self.classifier.with_default_gamma(features.svm_gamma)
            extract = features.prepare(images)
            score = classifier.fit(extract(images), images.labels, len(self.source.class_names))
            self._fitted[key] = extract, score, classifier
        return self._fitted[key]

    def results(self, task: Task, feature_names: Sequence[str]) -> Iterator[Result]:
        for name in feature_names:
            extract, score, classifier = self.fitted(name, task.fit.split)
            details = {
                "features": name,
                "classifier": classifier.name,
                "classifier_settings": classifier.settings(),
                "train_set": task.fit.name,
                "train_size": len(task.fit.split),
            }
            scores = score(extract(task.scored.split))
            if name in CODES and "error" in (outputs := self.codes(task.scored.split)):
                details["reconstruction_error"] = round(float(outputs["error"].mean()), 4)
            yield Result(task, scores, details | self._provenance())
        if self.run.names_classes_of(self.source) and set(feature_names) & set(CODES):
            scores = self.codes(task.scored.split)["scores"][
                :, : len(self.source.class_names or ())
            ]
            details = {"features": "scores", "classifier": OWN_CLASSIFIER}
            yield Result(task, scores, details | self._provenance())

    def _provenance(self) -> Row:
        return self.run.provenance() | {"notes": list(self.source.notes)}


def ensembles(members: Sequence[Sequence[Result]]) -> Iterator[Result]:
    """Sums the scores of several runs, wherever all of them have the same kind of result."""

    def kind(result: Result) -> tuple:
        return result.task.protocol, result.details["features"]

    by_kind = [{kind(result): result for result in results} for results in members]
    for first in members[0]:
        alike = [results[kind(first)] for results in by_kind if kind(first) in results]
        if len(alike) == len(members) and first.details["features"] in (*CODES, "scores"):
            shared = {
                key: value if all(r.details.get(key) == value for r in alike) else None
                for key, value in first.details.items()
            }
            details = shared | {"run": "ensemble", "members": [r.details["run"] for r in alike]}
            yield Result(first.task, np.sum([result.scores for result in alike], axis=0), details)
