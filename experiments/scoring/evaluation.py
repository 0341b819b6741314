"""Scores runs on tasks."""

from collections.abc import Iterator, Sequence

import numpy as np

import data
from experiments.probing.streaming import Extractor
from experiments.runs.code_cache import CodeCache
from experiments.runs.run import Run
from experiments.scoring.classifiers import Classifier, Scorer
from experiments.scoring.features import features_of
from experiments.scoring.protocols import Task
from experiments.scoring.result import OWN_DETAILS, Result, Row, fitted_details

CODES = ("latent", "masked")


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
            scores = score(extract(task.scored.split))
            errors = self.codes(task.scored.split).get("error") if name in CODES else None
            details = fitted_details(task, name, classifier, errors)
            yield Result(task, scores, details | self._provenance())
        if self.run.names_classes_of(self.source) and set(feature_names) & set(CODES):
            scores = self.codes(task.scored.split)["scores"][
                :, : len(self.source.class_names or ())
            ]
            yield Result(task, scores, OWN_DETAILS | self._provenance())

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
