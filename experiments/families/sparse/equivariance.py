"""The paper's claim of equivariance, put to a model and two controls one parameter at a time."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from tabulate import tabulate

from capsules.base import ImageModel
from experiments.probing import plots, streaming
from experiments.probing.equivariance import Change
from experiments.probing.subject import Subject

# From and to: the middle half of affNIST's ranges, and two pixels. Both ends are equally far from
# the digit itself, so the blur of resampling is no part of the change.
CHANGES = {
    "degrees": (-10, 10),
    "shear": (-0.1, 0.1),
    "row_scale": (0.9, 1.1),
    "column_scale": (0.9, 1.1),
    "row_shift": (-1, 1),
    "column_shift": (-1, 1),
}
_SHOWN = (2, 4, 7)  # Among the examples of each class. A set may have fewer.


def measure(subject: Subject, folder: str) -> dict[str, Any]:
    """{"equivariance": {code: {measure: {parameter: value}}}}, and a figure of the drawings."""
    untrained, shown = subject.untrained_model(), subject.shown().take(_SHOWN, mode="wrap")
    found: dict[str, dict[str, dict[str, float]]] = {}
    pictures = []
    for parameter, ends in CHANGES.items():
        images = np.stack([subject.warped(amount, parameter) for amount in ends])
        changes = {
            "codes": _of_model(subject.model, images),
            "untrained": _of_model(untrained, images),
            "pixels": _of_pixels(images),
        }
        for name, change in changes.items():
            scores = found.setdefault(name, {"consistency": {}, "drawn": {}})
            scores["consistency"][parameter] = round(change.consistency(), 4)
            scores["drawn"][parameter] = round(change.drawn_share(), 4)
        pictures.append(np.concatenate([images, changes["codes"].drawings])[:, shown])
    plots.save(_figure(np.stack(pictures), subject.caption), folder, "moved_codes.png")
    lines = [
        [f"{kind}, {name}", *scores[kind].values()]
        for kind in ("consistency", "drawn")
        for name, scores in found.items()
    ]
    listed = tabulate(lines, ["", *CHANGES], tablefmt="plain", floatfmt=".2f")
    subject.remark(f"equivariance on {subject.counted}, where 1 is perfect:\n{listed}")
    return {"equivariance": found, "images": subject.counted}


def _of_model(model: ImageModel, images: np.ndarray) -> Change:
    before, after = (streaming.activations(model, each, ["latent", "mask"]) for each in images)
    latent = np.stack([before["latent"], after["latent"]])
    return Change(images, latent, before["mask"], model.decode)


def _of_pixels(images: np.ndarray) -> Change:
    """An image as its own code: what is alike in the changes before any model sees them."""
    latent = images.reshape(2, images.shape[1], 1, -1)
    mask = np.ones(latent.shape[1:3])
    return Change(images, latent, mask, lambda codes: codes.reshape(images[0].shape).clip(0, 1))


def _figure(pictures: np.ndarray, caption: str) -> Figure:
    """`pictures` is [parameters, (before, after, drawn, moved), digits, H, W, C]."""
    cells = pictures.swapaxes(1, 2).reshape(len(pictures), -1, *pictures.shape[3:])
    return plots.image_grid(
        cells,
        "A digit before and after a change, drawn from its code before, and from that code\n"
        f"moved as the other digits' codes move ({caption})",
        [f"{name.replace('_', ' ')}\n{low:g} to {high:g}" for name, (low, high) in CHANGES.items()],
        ["before", "after", "drawn", "moved"] * len(_SHOWN),
    )
