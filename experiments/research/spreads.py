"""A study's rows as means and spreads over the seeds: on screen, in a sheet and in a plot."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.probing import plots
from experiments.reporting.tables import Table
from experiments.research.studies import Study
from experiments.research.variants import spelled
from experiments.scoring.protocols import GENERATED, MNIST_PROTOCOLS
from experiments.scoring.result import Row

_ERROR = "Error"
_LAYER_COLUMNS = {
    "Routing entropy": ("routing_entropy", "{:.2f}"),
    "Dead": ("dead_capsules", "{:.3g}"),
    "Least wins": ("least_wins", "{:.2%}"),
    "Gradient": ("gradient_norm", "{:.2g}"),
}


def _by_variant(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The runs of each variant that did not diverge."""
    names = dict.fromkeys(row["variant"] for row in rows)
    return {n: [row for row in rows if row["variant"] == n and "accuracy" in row] for n in names}


def _scores(rows: Sequence[Row]) -> dict[str, dict[str, list[float]]]:
    """{measure: {variant: its seeds' values}}. Accuracy is in per cent."""
    variants = _by_variant(rows)
    protocols = dict.fromkeys(name for row in rows for name in row.get("accuracy", ()))
    scores = {
        protocol: {
            name: [100 * run["accuracy"][protocol] for run in runs if protocol in run["accuracy"]]
            for name, runs in variants.items()
        }
        for protocol in protocols
    }
    errors = {
        name: [run["reconstruction_error"] for run in runs if "reconstruction_error" in run]
        for name, runs in variants.items()
    }
    return scores | ({_ERROR: errors} if any(errors.values()) else {})


def _mean_and_spread(values: Sequence[float]) -> tuple[float | None, float | None]:
    """The spread is the sample standard deviation, which one value does not have."""
    mean = statistics.fmean(values) if values else None
    return mean, statistics.stdev(values) if values[1:] else None


def _cell(values: Sequence[float]) -> str:
    figures = (f"{each:.1f}" for each in _mean_and_spread(values) if each is not None)
    return " ±".join(figures) or "–"


def _layer_cell(runs: Sequence[Row], column: str) -> str:
    key, form = _LAYER_COLUMNS[column]
    values = [[layer[key] for layer in run["layers"]] for run in runs if "layers" in run]
    return ", ".join(map(form.format, np.mean(values, axis=0))) if values else "–"


def images_of(rows: Sequence[Row]) -> str:
    """Names what was scored."""
    scored = [row for row in rows if "accuracy" in row]
    is_warped = any(name in MNIST_PROTOCOLS[1:] for row in scored for name in row["accuracy"])
    return scored[0]["trained_on"] + f", and {GENERATED}" * is_warped


def table(study: Study, rows: Sequence[Row]) -> Table:
    """One line for each variant. A cell of layer measures lists them from the lowest layer."""
    scores = _scores(rows)
    shown = study.layer_columns if any("layers" in row for row in rows) else ()
    lines = [["Variant", "Seeds", *scores, *shown]]
    for name, runs in _by_variant(rows).items():
        lost = sum(row["variant"] == name for row in rows) - len(runs)
        line = [name, f"{len(runs)}" + f" ({lost} diverged)" * bool(lost)]
        line += [_cell(by_variant[name]) for by_variant in scores.values()]
        lines.append(line + [_layer_cell(runs, column) for column in shown])
    chance = {name: share for row in rows for name, share in row.get("chance", {}).items()}
    shares = [f"{100 * chance[name]:.1f}" if name in chance else "–" for name in lines[0][1:]]
    return [*lines, ["chance", *shares]]


def sheet(rows: Sequence[Row]) -> list[list[Any]]:
    """The means and spreads as numbers, for a spreadsheet."""
    scores = _scores(rows)
    headings = [f"{name.lower()}_{part}" for name in scores for part in ("mean", "sd")]
    lines: list[list[Any]] = [["variant", "seeds", "diverged", *headings]]
    for name, runs in _by_variant(rows).items():
        lost = sum(row["variant"] == name for row in rows) - len(runs)
        figures = (each for values in scores.values() for each in _mean_and_spread(values[name]))
        lines.append([name, len(runs), lost, *(each and round(each, 4) for each in figures)])
    return lines


def figure(study: Study, rows: Sequence[Row]) -> Figure:
    """One panel for each measure: curves over a setting that is a number, or else a line each."""
    scores = _scores(rows)
    numeric = [
        name
        for name, values in study.axes.items()
        if values[1:] and all(type(value) in (int, float) for value in values)
    ]
    height = 3.4 if numeric else 1.6 + 0.3 * len(study.variants)
    drawing = Figure(figsize=(max(6.5, 3 * len(scores) + 1.5 * (not numeric)), height))
    panels = drawing.subplots(1, len(scores), squeeze=False, sharey=not numeric)[0]
    for axes, (measure, values) in zip(panels, scores.items(), strict=True):
        label = "reconstruction error" if measure == _ERROR else f"accuracy under {measure}, %"
        if numeric:
            _draw_curves(axes, study, numeric[0], values)
            axes.set_ylabel(label)
        else:
            _draw_lines(axes, values)
            axes.set_xlabel(label)
    if numeric and len(study.variants) > len(study.axes[numeric[0]]):
        drawing.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    seeds = len({row["seed"] for row in rows})
    what = f"Means and standard deviations of {seeds} seeds" if seeds > 1 else "One seed"
    steps = ", ".join(dict.fromkeys(f"{row['step']:,}" for row in rows if "step" in row))
    drawing.suptitle(plots.legible(f"{what}, after {steps} steps\n{images_of(rows)}"), size=10)
    return drawing


def _bars(groups: Sequence[Sequence[float]]) -> np.ndarray:
    """Means and spreads [2, groups], with NaN for what is missing, which is not drawn."""
    return np.array([_mean_and_spread(values) for values in groups], float).T


def _draw_curves(axes: Axes, study: Study, along: str, scores: dict[str, list[float]]) -> None:
    curves: dict[str, dict[float, list[float]]] = {}
    for variant in study.variants:
        others = (f"{key}={spelled(variant.changes[key])}" for key in study.axes if key != along)
        curves.setdefault(", ".join(others), {})[variant.changes[along]] = scores[variant.name]
    places = sorted(study.axes[along])
    for name, curve in curves.items():
        means, deviations = _bars([curve[place] for place in places])
        axes.errorbar(places, means, deviations, marker="o", ms=4, capsize=3, label=name)
    if places[0] > 0 and places[-1] >= 8 * places[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(places, [f"{place:g}" for place in places])
    axes.set_xlabel(along)
    axes.grid(axis="y", color="0.9")


def _draw_lines(axes: Axes, scores: dict[str, list[float]]) -> None:
    means, deviations = _bars(list(scores.values()))
    axes.errorbar(means, range(len(scores)), xerr=deviations, fmt="o", ms=4, capsize=3)
    axes.set_yticks(range(len(scores)), list(scores))
    axes.set_ylim(len(scores) - 0.5, -0.5)
    axes.grid(color="0.9")
