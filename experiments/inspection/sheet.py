"""The contact sheet: a row for each class of each split, as the model will see it."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import data
from data import pixels, summary
from data.split import NO_LABEL
from experiments.probing import plots

_COLUMNS, _MOST_ROWS = 12, 24
_ROWS_FOR_FEW_CLASSES = 6
_LARGEST_CELL = 128
_DECODED_PIXELS = 200_000_000  # Large photographs get a smaller sheet, which takes no longer.
_LABEL_LETTERS = 32
_CELL_INCHES = 0.65
_TINT = (0.55, 0.7, 0.85)


class _Row(NamedTuple):
    label: str
    split: data.Split


@plots.styled()
def write_sheet(source: data.Source, preprocessing: data.Preprocessing, path: str) -> None:
    shown = max(_COLUMNS, _DECODED_PIXELS // math.prod(source.train.image_shape[:2]))
    groups = _groups(source, preprocessing)
    count = min(len(groups), _MOST_ROWS, shown)
    chosen = [groups[at] for at in np.linspace(0, len(groups) - 1, count).round().astype(int)]
    each = min(_COLUMNS * max(1, _ROWS_FOR_FEW_CLASSES // count), shown // count)
    columns = min(_COLUMNS, each, max(len(group.split) for group in chosen))

    height, width, _ = preprocessing.input_shape
    shrink = max(1, height / _LARGEST_CELL, width / _LARGEST_CELL)
    size = (max(1, round(height / shrink)), max(1, round(width / shrink)))
    rows, labels = [], []
    for label, split in chosen:
        places = np.unique(np.linspace(0, len(split) - 1, each).round().astype(int))
        images = plots.displayable(pixels.resize(split.read(places), size))
        for start in range(0, len(images), columns):
            rows.append(images[start : start + columns])
            labels.append("" if start else label)

    part = f" {count} of {len(groups):,} groups are shown." if count < len(groups) else ""
    title = f"{source.name}\n{summary.treatment(source, preprocessing)}{part}"
    _draw(rows, labels, title, path)


def _draw(rows: list[np.ndarray], labels: list[str], title: str, path: str) -> None:
    """Each row is [n, H, W, 3]. They lie on a tint, so that white and black edges both show."""
    _, height, width, _ = rows[0].shape
    gap, columns = max(1, width // 20), max(map(len, rows))
    cells = np.full((len(rows), columns, height + gap, width + gap, 3), _TINT, np.float32)
    for cell_row, images in zip(cells, rows, strict=True):
        cell_row[: len(images), gap:, gap:] = images
    picture = plots.mosaic(cells, gap=0)
    picture = np.pad(picture, [(0, gap), (0, gap), (0, 0)], "wrap")
    inches = _CELL_INCHES / (max(height, width) + gap)
    figure = Figure(figsize=(picture.shape[1] * inches, picture.shape[0] * inches))
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), frame_on=False)
    axes.imshow(picture, interpolation="nearest")
    axes.set_yticks((np.arange(len(rows)) + 0.5) * (height + gap), labels)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.set_title(title, loc="left")
    figure.savefig(
        path, format="png", dpi=110, bbox_inches="tight", pil_kwargs={"compress_level": 1}
    )


def _groups(source: data.Source, preprocessing: data.Preprocessing) -> list[_Row]:
    """By class and then by split, so that a class that differs between splits shows."""
    names, groups = [*(source.class_names or ()), summary.NO_CLASS], []
    for order, (role, split) in enumerate(source.splits.items()):
        split = preprocessing.apply(split.previewed(max(preprocessing.size)))
        labels = np.full(len(split), NO_LABEL) if split.labels is None else split.labels
        firsts = labels.reshape(len(split), -1)[:, 0] % len(names)
        by_class = np.argsort(firsts, kind="stable")
        classes, starts = np.unique(firsts[by_class], return_index=True)
        for label, places in zip(classes, np.split(by_class, starts[1:]), strict=True):
            name = names[label]
            name = name if len(name) <= _LABEL_LETTERS else f"{name[: _LABEL_LETTERS - 1]}…"
            text = plots.legible(name if role == "all" else f"{name}, {role}")
            groups.append((label, order, _Row(text, split.take(places))))
    return [row for *_, row in sorted(groups, key=lambda group: group[:2])]
