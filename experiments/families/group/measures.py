"""What rotating the images does to a model's answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import data
from capsules.base import ImageModel
from experiments.probing import streaming

_HEADS = {"logits": "logits", "activations": "activation"}


def _outputs(model: ImageModel, images: np.ndarray, names: Sequence[str]) -> streaming.Outputs:
    known = [name for name in names if name in model.activation_names]
    return streaming.activations(model, images, known)


def accuracy_by_angle(
    model: ImageModel, images: np.ndarray, labels: np.ndarray, angles: np.ndarray
) -> np.ndarray:
    """The share of the images that the model's own classifier gets right, at each angle."""
    scores = (_outputs(model, data.rotate(images, angle), ["scores"])["scores"] for angle in angles)
    return np.array([np.mean(score.argmax(axis=1) == labels) for score in scores])


def quarter_turns(model: ImageModel, images: np.ndarray) -> dict[str, Any]:
    """Compares square images at 90°, 180° and 270° with the upright ones.

    A pose's error is its distance from the upright pose times (−i)^turns. The largest is over
    all images, turns and class capsules.
    """
    upright, *turned = (
        _outputs(model, np.rot90(images, turns, axes=(1, 2)), ["scores", "pose"])
        for turns in range(4)
    )
    scores = np.stack([outputs["scores"] for outputs in turned])  # [3, N, classes]
    measures = {
        "images": len(images),
        "changed_predictions": int(np.sum(scores.argmax(2) != upright["scores"].argmax(1))),
        "largest_score_change": float(np.abs(scores - upright["scores"]).max()),
    }
    if "pose" in upright:
        poses = np.stack([outputs["pose"] for outputs in turned]) @ [1, 1j]
        expected = np.array([-1j, -1, 1j])[:, None, None] * (upright["pose"] @ [1, 1j])
        measures["largest_pose_error"] = float(np.abs(poses - expected).max())
    return measures


def arbitrary_angles(model: ImageModel, images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Each head's accuracy, upright and turned at random, and how well the poses follow."""
    degrees = np.random.default_rng(0).uniform(0, 360, len(images))
    upright, turned = (
        _outputs(model, batch, [*_HEADS.values(), "pose"])
        for batch in (images, data.rotate(images, degrees))
    )
    measures: dict[str, Any] = {
        "accuracy_by_head": {
            head: {
                view: round(float(np.mean(outputs[name].argmax(axis=1) == labels)), 4)
                for view, outputs in (("upright", upright), ("rotated", turned))
            }
            for head, name in _HEADS.items()
            if name in upright
        }
    }
    if "pose" in upright:
        before, after = (
            x["pose"][np.arange(len(labels)), labels] @ [1, 1j] for x in (upright, turned)
        )
        # Anticlockwise is a negative angle, since y points down.
        errors = np.angle(after * np.conj(before) * np.exp(1j * np.radians(degrees)), deg=True)
        measures["median_pose_error_degrees"] = round(float(np.median(np.abs(errors))), 2)
    return measures
