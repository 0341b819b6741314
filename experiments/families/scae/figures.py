"""The templates, images taken apart into them, and the classes that each object capsule takes."""

import matplotlib
import numpy as np

from capsules.backend import to_numpy
from experiments.probing import plots, probes
from experiments.probing.subject import Subject

_COLUMNS = 12
_MOST_SHOWN_PARTS = 8


def draw_run(subject: Subject, folder: str) -> None:
    _draw_templates(subject, folder)
    _draw_parts(subject, folder)
    _draw_classes(subject, folder)


def _colours(parts: int) -> np.ndarray:
    """[M, 3]. Steps of the golden ratio keep the hues of neighbours apart."""
    return matplotlib.colormaps["hsv"](np.arange(parts) * 0.618 % 1)[:, :3]


def _draw_templates(subject: Subject, folder: str) -> None:
    shades, alphas = np.moveaxis(to_numpy(subject.model.templates.maps), 3, 0)[..., None]
    cover = 1 / (1 + to_numpy(subject.model.templates.background()[1]) * np.exp(-alphas))
    kinds = {"shade": shades * _colours(len(shades))[:, None, None], "cover": cover.repeat(3, 3)}
    rows, labels = [], []
    for first in range(0, len(shades), _COLUMNS):
        for name, pictures in kinds.items():
            row = pictures[first : first + _COLUMNS].repeat(4, 1).repeat(4, 2)
            rows.append([*row, *np.ones((_COLUMNS - len(row), *row.shape[1:]))])
            labels.append(f"{name}, {first}–{first + len(row) - 1}")
    title = f"Each template, and how well it covers the background ({subject.caption})"
    plots.save(plots.image_grid(np.array(rows), title, labels), folder, "templates.png")


def _draw_parts(subject: Subject, folder: str) -> None:
    images = subject.images[subject.shown()]
    found = subject.model.activations(images, ["reconstruction", "owners"])
    owners, count = found["owners"], subject.model.hparams.num_parts
    brightness = found["reconstruction"].mean(axis=3, keepdims=True)
    tinted = np.where(owners[..., None] >= 0, _colours(count)[owners], 1) * brightness
    # The parts that draw the most light, each alone.
    light = np.bincount(owners.ravel() + 1, brightness.ravel(), count + 1)[1:]
    busiest = np.argsort(-light, kind="stable")[:_MOST_SHOWN_PARTS]
    alone = [tinted * (owners == part)[..., None] for part in busiest]
    given = images if images.shape[3] == 3 else images.mean(axis=3, keepdims=True).repeat(3, 3)
    figure = plots.image_grid(
        np.stack([given, tinted, *alone], axis=1),
        f"Each pixel in the colour of the part that draws it ({subject.caption})",
        column_labels=["input", "all parts", *map(str, busiest)],
    )
    plots.save(figure, folder, "parts.png")


def _draw_classes(subject: Subject, folder: str) -> None:
    labels, names = subject.stored.labels, subject.source.class_names
    if labels is None or names is None:
        return
    counts = probes.wins_by_class(subject.outputs, labels, len(names))
    order = np.argsort(counts.argmax(axis=0), kind="stable")
    figure = plots.count_matrix(
        counts[:, order],
        f"Which classes each object capsule takes ({subject.caption})\n{subject.counted}",
        ("class", names),
        ("the most present capsule, sorted by its commonest class", [str(k) for k in order]),
    )
    plots.save(figure, folder, "classes_by_capsule.png")
