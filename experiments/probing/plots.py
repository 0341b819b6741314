"""Draws arrays as figures. It knows no models."""

import contextlib
import functools
import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import matplotlib.patches
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from experiments.storage import files

_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "figure.titlesize": 11,
    "font.size": 9,
    "legend.frameon": False,
    "savefig.dpi": 160,
    "text.parse_math": False,  # A class may well have a dollar sign in its name.
}
# Matplotlib's own font has no Chinese, Japanese or Korean. These do, where they are installed.
_FALLBACK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("PingFang SC", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"),
)

_GAP = 2
_MOST_LABELLED = 30
_MOST_TICKS = 64
_TITLE_LETTERS = 72


@functools.cache
def _font_families() -> list[str]:
    installed = font_manager.get_font_names()
    return ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Figures are made and saved within this. It also serves as a decorator."""
    with matplotlib.rc_context(_STYLE | {"font.family": _font_families()}):
        yield


def legible(text: str) -> str:
    """A user's text, with escapes for bytes that are not UTF-8 and letters that have no font."""
    fonts = [font_manager.get_font(font_manager.findfont(family)) for family in _font_families()]
    return "".join(
        letter
        if letter == "\n" or any(font.get_char_index(ord(letter)) for font in fonts)
        else letter.encode("unicode_escape").decode()
        for letter in os.fsencode(text).decode(errors="backslashreplace")
    )


def save(figure: Figure, folder: str, name: str) -> None:
    with files.writing(files.join(folder, name)) as draft:
        figure.savefig(draft)


def to_pixels(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def displayable(images: np.ndarray) -> np.ndarray:
    """[..., H, W, C] as RGB. Other channels than colours, such as two cameras, go side by side."""
    if images.shape[-1] == 3:
        return images
    return np.repeat(np.concatenate(list(np.moveaxis(images, -1, 0)), axis=-1)[..., None], 3, -1)


def mosaic(cells: np.ndarray, gap: int = _GAP) -> np.ndarray:
    """Lays out [rows, columns, H, W, C] as one uint8 RGB picture, with white between."""
    cells = np.pad(
        displayable(cells), [(0, 0), (0, 0), (0, gap), (0, gap), (0, 0)], constant_values=1
    )
    rows, columns, height, width, _ = cells.shape
    picture = cells.transpose(0, 2, 1, 3, 4).reshape(rows * height, columns * width, 3)
    picture = picture[: len(picture) - gap, : picture.shape[1] - gap]
    return np.round(255 * np.clip(picture, 0, 1)).astype(np.uint8)


def image_grid(
    cells: np.ndarray,
    title: str,
    row_labels: Sequence[str] = (),
    column_labels: Sequence[str] = (),
    marked: Sequence[int] = (),
) -> Figure:
    """A labelled mosaic. `marked` names one column to outline in each row."""
    picture = mosaic(cells)
    rows, columns = cells.shape[:2]
    width = min(12, max(5, 0.55 * columns))
    figure = Figure(
        figsize=(width + 0.9, min(14, width * picture.shape[0] / picture.shape[1]) + 0.6)
    )
    axes = figure.subplots()
    axes.imshow(picture, interpolation="nearest", extent=(0, columns, rows, 0))
    axes.set_aspect(picture.shape[0] * columns / (picture.shape[1] * rows))
    axes.set_yticks(np.arange(len(row_labels)) + 0.5, row_labels)
    axes.set_xticks(np.arange(len(column_labels)) + 0.5, column_labels)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for row, column in enumerate(marked):
        outline = matplotlib.patches.Rectangle(
            (column, row), 1, 1, fill=False, color="orange", lw=2
        )
        axes.add_patch(outline)
    axes.set_title(title)
    return figure


def save_animation(sweeps: np.ndarray, path: str) -> None:
    """Plays [panels, frames, H, W, C] there and back, as a GIF."""
    columns = int(np.ceil(np.sqrt(len(sweeps))))
    spare = np.ones((-len(sweeps) % columns, *sweeps.shape[1:]))
    panels = np.concatenate([sweeps, spare]).reshape(-1, columns, *sweeps.shape[1:])
    frames = [Image.fromarray(mosaic(panels[:, :, index])) for index in range(sweeps.shape[1])]
    zoom = max(1, 500 // frames[0].width)
    frames = [f.resize((f.width * zoom, f.height * zoom), Image.Resampling.NEAREST) for f in frames]
    with files.writing(path) as draft:
        frames[0].save(
            draft, save_all=True, append_images=frames[1:] + frames[-2:0:-1], duration=80, loop=0
        )


def ranked_support(supports: Mapping[str, np.ndarray], counted: str) -> Figure:
    """One panel for each [N, L]: the share of the support at each rank, and its spread."""
    figure = Figure(figsize=(0.8 + 3.4 * len(supports), 3.2))
    panels = figure.subplots(1, len(supports), sharey=True, squeeze=False)[0]
    for axes, (name, support) in zip(panels, supports.items(), strict=True):
        shares = 100 * -np.sort(-support / support.sum(axis=1, keepdims=True), axis=1)
        low, middle, high = np.percentile(shares, [10, 50, 90], axis=0)
        axes.bar(range(len(middle)), middle, yerr=[middle - low, high - middle], ecolor="0.3")
        axes.axhline(100 / len(middle), color="0.3", ls=":", label="uniform")
        axes.set(title=name, xlabel="rank of the capsule", xlim=(-0.7, len(middle) - 0.3))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[0].set_ylabel("routing support, %\n(median, 10th to 90th percentile)")
    panels[-1].legend()
    figure.suptitle(textwrap.fill(f"Over {counted}", 50 * len(supports)), size=9)
    return figure


def lifetime_sparsity(
    steps: np.ndarray,
    frequency: np.ndarray,
    boost: np.ndarray,
    band: tuple[float, float],
    counted: str,
) -> Figure:
    """Win frequencies and boosts, both [steps, L], with one line for each capsule."""
    figure = Figure(figsize=(8, 3))
    left, right = figure.subplots(1, 2)
    for axes, values, label in ((left, frequency, "win frequency"), (right, boost, "boost")):
        axes.set_prop_cycle(color=matplotlib.colormaps["tab20"](np.arange(20)))
        axes.plot(steps, values, lw=1, marker="." if len(steps) < 5 else None)
        axes.set(xlabel="step", ylabel=label)
    left.axhspan(*band, color="0.88", zorder=0, label=f"target band, {band[0]:g} to {band[1]:g}")
    left.set_yscale("function", functions=(np.sqrt, np.square))
    left.set_ylim(0, max(frequency.max(), band[1]) * 1.1)
    left.set_yticks(
        [t for t in (0, 0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1) if t <= left.get_ylim()[1]]
    )
    left.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    figure.suptitle(f"One line for each capsule, over {counted}")
    return figure


def _label_axis(axes: Axes, which: str, names: Sequence[str]) -> None:
    """Of many names, every few are shown. Matplotlib's own ticks would give positions."""
    places = range(0, len(names), -(-len(names) // _MOST_TICKS))
    picked = (legible(names[place]) for place in places)
    shown = [name if len(name) <= 24 else name[:23] + "…" for name in picked]
    is_crowded = len(names) > _MOST_LABELLED
    style: dict = {"size": 6} if is_crowded else {}
    if which == "x" and max(map(len, shown)) > (2 if is_crowded else 3):
        style |= {"rotation": 90} if is_crowded else {"rotation": 45, "ha": "right"}
    getattr(axes, f"set_{which}ticks")(places, shown, **style)


def count_matrix(
    counts: np.ndarray,
    title: str,
    rows: tuple[str, Sequence[str]],
    columns: tuple[str, Sequence[str]],
) -> Figure:
    """A table of counts, shaded by each cell's share of its row. An axis is (label, names)."""
    height, width = (min(10, 0.42 * size) for size in counts.shape)
    figure = Figure(figsize=(max(width + 2.2, 6), height + 1.6))
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=max(shares.max(), 1e-9))
    figure.colorbar(image, label="share of the row", shrink=0.8)
    if max(counts.shape) <= _MOST_LABELLED:
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if shares[row, column] > 0.55 * shares.max() else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", c=colour, size=7)
    else:
        axes.set_aspect("auto")
    axes.set(xlabel=columns[0], ylabel=rows[0])
    # Matplotlib's own wrapping takes dollar signs for mathematics.
    lines = (textwrap.fill(line, _TITLE_LETTERS) for line in legible(title).splitlines())
    figure.suptitle("\n".join(lines), size=10)
    _label_axis(axes, "x", columns[1])
    _label_axis(axes, "y", rows[1])
    return figure


def accuracy_curves(
    values: Mapping[str, np.ndarray], curves: Mapping[str, Mapping[str, np.ndarray]], title: str
) -> Figure:
    """One panel for each kind of transform in `values`, and one line for each model."""
    figure = Figure(figsize=(2.6 * len(values) + 0.6, 3.2))
    panels = figure.subplots(1, len(values), sharey=True, squeeze=False)[0]
    for axes, (kind, amounts) in zip(panels, values.items(), strict=True):
        for name, accuracies in curves.items():
            axes.plot(amounts, 100 * accuracies[kind], marker=".", label=name)
        axes.set(xlabel=kind, ylim=(0, 102))
        axes.grid(axis="y", color="0.9")
    panels[0].set_ylabel("accuracy, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(title)
    return figure
