"""Scores the classifier of `predict` on a run's own labelled images, beside the same on pixels.

Usage: python tools/measure_naming.py RUN [--labels_per_class=10] [--draws=8]

Each draw gives labels to a few images of each class, and scores all the others. It prints JSON.
"""

import argparse
import json

import numpy as np

from capsules import CodeClassifier
from data import pixels
from experiments.runs.catalogue import Catalogue
from experiments.runs.choices import ImageChoice
from experiments.runs.run import Run

_BINS = 10
_PIXELS = (32, 32)


def calibration_error(confidences: np.ndarray, is_right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - is_right)).sum() / len(bins))


def one_draw(features: np.ndarray, labels: np.ndarray, count: int, seed: int) -> dict[str, float]:
    generator = np.random.default_rng(seed)
    members = (np.flatnonzero(labels == name) for name in np.unique(labels))
    given = np.concatenate([generator.permutation(each)[:count] for each in members])
    rest = np.setdiff1d(np.arange(len(labels)), given)
    classifier, left_out = CodeClassifier.fit(features[given], labels[given])
    probabilities = classifier.probabilities(features[rest])
    is_right = classifier.classes[probabilities.argmax(axis=1)] == labels[rest]
    return {
        "accuracy": is_right.mean(),
        "cross_validated": np.mean(classifier.classes[left_out.argmax(axis=1)] == labels[given]),
        "calibration_error": calibration_error(probabilities.max(axis=1), is_right),
    }


def measure(run: Run, count: int, draws: int) -> list[dict]:
    catalogue = Catalogue.open(run, ImageChoice())
    images = catalogue.preprocessing.apply(catalogue.stored).batches(256)
    features = {
        "latent": catalogue.outputs(["latent"])["latent"],
        "pixels": np.concatenate([pixels.resize(batch, _PIXELS) for batch in images]),
    }
    rows = []
    for name, each in features.items():
        found = [one_draw(each, catalogue.labels, count, seed) for seed in range(draws)]
        scores = {key: [round(float(draw[key]), 4) for draw in found] for key in found[0]}
        rows.append({"features": name, "labels_per_class": count, **scores, **run.provenance()})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_dir")
    parser.add_argument("--labels_per_class", type=int, default=10)
    parser.add_argument("--draws", type=int, default=8)
    arguments = parser.parse_args()
    run = Run.open(arguments.run_dir)
    print(json.dumps(measure(run, arguments.labels_per_class, arguments.draws), indent=2))
