"""What a framed model's search does: a picture of it, and the error of the poses that it finds."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import data
from capsules import FramedCaps
from capsules.framed.frame import pose_matrices
from experiments.probing import plots
from experiments.probing.subject import Subject

_IDENTITY = np.array([0, 0, 1, 1, 0, 0])


def draw_search(subject: Subject, folder: str) -> dict[str, Any]:
    images, measures = subject.images, {}
    if subject.can_transform:
        warped = data.affine_digits(subject.stored, seed=0)
        images = subject.preprocessing.apply(warped).read(slice(None))
        errors = pose_errors(subject.model, subject.images, images, warped.transforms)
        measures["median_pose_error"] = errors
        for estimate, each in errors.items():
            listed = ", ".join(f"{parameter} {error:.3g}" for parameter, error in each.items())
            subject.remark(f"median pose error, {estimate}: {listed}")
    figure = search_figure(subject.model, images[subject.shown()], subject.caption)
    plots.save(figure, folder, "pose_search.png")
    return measures


def transforms_between(before: np.ndarray, after: np.ndarray, middle: float) -> np.ndarray:
    """The transforms [N, 6] that carry one pose to the other, as `AffineTransforms` has them."""
    linear = pose_matrices(after).numpy() @ np.linalg.inv(pose_matrices(before))  # S·H·R
    top, bottom = linear[:, 0], linear[:, 1]
    column_scale = np.linalg.norm(bottom, axis=1)
    sin, cos = bottom.T / column_scale
    row_scale = top[:, 0] * cos - top[:, 1] * sin
    shear = (top[:, 0] * sin + top[:, 1] * cos) / row_scale
    shifts = after[:, :2] - middle - np.einsum("nij,nj->ni", linear, before[:, :2] - middle)
    degrees = np.degrees(np.arctan2(sin, cos))
    return np.column_stack([degrees, shear, row_scale, column_scale, shifts])


def pose_errors(
    model: FramedCaps, digits: np.ndarray, warped: np.ndarray, truth: data.AffineTransforms
) -> dict[str, dict[str, float]]:
    """The median error in each parameter of the transforms from `digits` to `warped`.

    A handwritten digit has no true pose of its own, so the two estimates are compared.
    """
    middle = (digits.shape[1] - 1) / 2
    searched = (model.encode(images, return_pose=True)[1] for images in (digits, warped))
    upright = (model.upright_frame(images)[1][:, 0].numpy() for images in (digits, warped))
    estimates = {
        "search": transforms_between(next(searched), next(searched), middle),
        "frame alone": transforms_between(next(upright), next(upright), middle),
        "no estimate": _IDENTITY,
    }
    fields = dataclasses.asdict(truth)
    true = np.stack(list(fields.values()), axis=1)
    medians = {name: np.median(np.abs(found - true), axis=0) for name, found in estimates.items()}
    return {
        name: dict(zip(fields, errors.round(4).tolist(), strict=True))
        for name, errors in medians.items()
    }


def search_figure(model: FramedCaps, images: np.ndarray, caption: str) -> Figure:
    outputs = model.activations(images, ["view_weights", "reconstruction"])
    views, _ = model.search_frames(images)  # [N, V, S, S, C]
    enlarged = tf.image.resize(tf.reshape(views, [-1, *views.shape[2:]]), images.shape[1:3])
    enlarged = enlarged.numpy().reshape(*views.shape[:2], *images.shape[1:])
    return plots.image_grid(
        np.hstack([images[:, None], enlarged, outputs["reconstruction"][:, None]]),
        f"The views that the search tries, with the best outlined ({caption})",
        column_labels=["input", *(f"{angle:.0f}°" for angle in model.hparams.degrees), "drawn"],
        marked=list(1 + outputs["view_weights"].argmax(axis=1)),
    )
