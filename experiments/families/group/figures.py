"""The figures of group equivariant capsules."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import data
from capsules import GroupCapsNet
from experiments.families.group import measures
from experiments.probing import plots, probes
from experiments.probing.subject import Subject

_ANGLES = np.arange(0, 360, 15)
_FIELD_ANGLES = (0, 90, 45)
_DRAWN_ANGLES = np.arange(0, 360, 45)


def _labels(subject: Subject) -> np.ndarray | None:
    """One class for each image, where the model was trained to name those classes."""
    labels = subject.stored.labels
    can_score = subject.names_classes and not subject.source.why_unscored
    return labels if can_score and labels is not None and labels.ndim == 1 else None


def draw_run(subject: Subject, folder: str) -> dict[str, Any]:
    """Draws a group model's poses and reconstructions, and returns its measures."""
    model, images = subject.model, subject.images
    if model.has_capsules:
        shown = subject.shown()
        figure = _pose_field(model, images[shown[len(shown) // 3]], subject.caption)
        plots.save(figure, folder, "pose_field.png")
    if model.has_decoder:
        figure = _turned_reconstructions(model, images[subject.shown()], subject.caption)
        plots.save(figure, folder, "turned_reconstructions.png")

    found: dict[str, Any] = {}
    if images.shape[1] == images.shape[2]:
        found["quarter_turns"] = turns = measures.quarter_turns(model, images)
        error = turns.get("largest_pose_error")
        subject.remark(
            f"quarter turns changed {turns['changed_predictions']:,} of "
            f"{3 * len(images):,} predictions."
            + ("" if error is None else f" The largest pose error is {error:.1e}.")
        )
    if (labels := _labels(subject)) is not None:
        found |= measures.arbitrary_angles(model, images, labels)
    return found


def draw_comparison(subjects: Sequence[Subject], folder: str) -> None:
    """Accuracy against angle for each run with its own classifier."""
    figure = Figure(figsize=(7.5, 3.6))
    axes = figure.subplots()
    for subject in subjects:
        if (labels := _labels(subject)) is not None:
            shares = measures.accuracy_by_angle(subject.model, subject.images, labels, _ANGLES)
            closed = 100 * np.append(shares, shares[0])
            axes.plot([*_ANGLES, 360], closed, marker=".", label=subject.caption)
    if axes.lines:
        axes.set(xlabel="degrees, anticlockwise", ylabel="accuracy, %", ylim=(0, 102))
        axes.set(xticks=range(0, 361, 45), xlim=(-5, 365))
        axes.grid(color="0.9")
        figure.legend(loc="outside lower center", ncols=3)
        first = subjects[0]
        figure.suptitle(f"Accuracy against angle, on {len(first.images):,} of {first.source.name}")
        plots.save(figure, folder, "accuracy_by_angle.png")


def _pose_field(model: GroupCapsNet, image: np.ndarray, caption: str) -> Figure:
    """One row for each angle, with the most active type of capsule at each stage."""
    images = data.rotate(np.stack([image] * len(_FIELD_ANGLES)), np.array(_FIELD_ANGLES))
    windows = model.window_of(tf.constant(images)).numpy()
    *grids, classes = (
        {name: value.numpy() for name, value in grid.items()}
        for grid in model.stages(tf.constant(images))
    )
    figure = Figure(figsize=(2.1 * (len(grids) + 1), 2.1 * len(images) + 0.6))
    panels = figure.subplots(len(images), len(grids) + 1)
    for row, degrees in enumerate(_FIELD_ANGLES):
        panels[row, 0].set_ylabel(f"turned by {degrees}°")
        for stage, (axes, grid) in enumerate(zip(panels[row], grids, strict=False)):
            kind = grid["activations"][0].sum(axis=(0, 1)).argmax()
            poses, activations = grid["poses"][row, :, :, kind], grid["activations"][..., kind]
            arrows = poses * (activations[row] / max(activations.max(), 1e-9))[..., None]
            side = len(arrows)
            picture = 1 - 0.35 * plots.displayable(windows[row].mean(axis=2, keepdims=True))
            axes.imshow(np.clip(picture, 0, 1), extent=(0, side, side, 0))
            down, right = np.nonzero(activations[row])
            x, y = arrows[down, right].T
            if len(x):
                colours = matplotlib.colormaps["hsv"](np.arctan2(y, x) / (2 * np.pi) % 1)
                axes.quiver(
                    *(right + 0.5, down + 0.5, x, y),
                    color=0.8 * colours[:, :3],
                    angles="xy",
                    scale_units="xy",
                    scale=0.6 if stage == 0 else 1,
                    pivot="mid",
                    width=0.006 + 0.04 / side,
                )
            axes.set_title("" if row else f"stage {stage}, type {kind}" if stage else "Sobel")
        axes, lengths = panels[row, -1], classes["activations"]
        latent = (
            classes["poses"][row, 0, 0] * lengths[row, 0, 0, :, None] / max(lengths.max(), 1e-9)
        )
        for index in np.argsort(-lengths[0, 0, 0])[:3]:
            colour = f"C{index % 10}"
            axes.arrow(0, 0, *latent[index], color=colour, width=0.02, length_includes_head=True)
            axes.text(*(1.15 * latent[index]), str(index), color=colour, ha="center", va="center")
        axes.set(xlim=(-1.3, 1.3), ylim=(1.3, -1.3), aspect=1)
        axes.set_title("" if row else "three class capsules")
    for axes in panels.flat:
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
    figure.suptitle(f"Poses, with their activations as lengths ({caption})")
    return figure


def _turned_reconstructions(model: GroupCapsNet, images: np.ndarray, caption: str) -> Figure:
    outputs = probes.outputs_of(model, images)
    columns = [images]
    for degrees in _DRAWN_ANGLES:
        turned = outputs["latent"] @ [1, 1j] * np.exp(-1j * np.radians(degrees))
        latent = np.stack([turned.real, turned.imag], axis=-1)
        columns.append(model.decode(latent, outputs.get("features")))
    return plots.image_grid(
        np.stack(columns, axis=1),
        f"Reconstructions as the output pose is turned\n({caption})",
        column_labels=["input", *(f"{degrees}°" for degrees in _DRAWN_ANGLES)],
    )
