"""The paper's test of equivariance: whether a transform can be read from the top capsule."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import data
from experiments.probing import streaming
from experiments.probing.probes import top_capsule
from experiments.probing.streaming import Outputs
from experiments.probing.subject import Subject

_WARPS = 10  # Of each digit.
_LEAST_WINS = 100


def recover_transforms(subject: Subject) -> dict[str, Any]:
    warped = data.affine_digits(subject.stored, seed=0, passes=_WARPS)
    images = subject.preprocessing.apply(warped)
    outputs = streaming.encode(subject.model, images, ["latent", "mask", "support"])
    parameters = dataclasses.asdict(warped.transforms)
    scores = linear_recovery(outputs, np.stack(list(parameters.values()), axis=1))
    named = {name: round(float(score), 4) for name, score in zip(parameters, scores, strict=True)}
    listed = ", ".join(f"{name} {score:.2f}" for name, score in named.items())
    subject.remark(f"R² of a linear map from the top capsule: {listed}")
    return {"linear_recovery_r2": named}


def linear_recovery(outputs: Outputs, parameters: np.ndarray) -> np.ndarray:
    """R² [K] with which the top capsule's atoms give each of the parameters [N, K].

    Each capsule has its own linear map, fitted on the even images that it wins and scored
    on the odd ones. A capsule that wins too few predicts the mean.
    """
    winner = top_capsule(outputs)
    atoms = outputs["latent"][np.arange(len(winner)), winner]  # [N, D]
    is_fitted = np.arange(len(winner)) % 2 == 0
    predicted = np.tile(parameters[is_fitted].mean(axis=0), (len(winner), 1))
    for capsule in np.unique(winner):
        wins = winner == capsule
        if wins.sum() >= _LEAST_WINS:
            linear = make_pipeline(StandardScaler(), RidgeCV(alpha_per_target=True))
            linear.fit(atoms[wins & is_fitted], parameters[wins & is_fitted])
            predicted[wins] = linear.predict(atoms[wins])
    return r2_score(parameters[~is_fitted], predicted[~is_fitted], multioutput="raw_values")
