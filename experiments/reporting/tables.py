"""Rows of results as tables, beside the published figures."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from experiments.scoring.protocols import MNIST_PROTOCOLS
from experiments.scoring.result import Row

Table = list[list[str]]

_CONTROLS = {
    "pixels": "raw pixels",
    "centred_pixels": "centred pixels",
    "untrained": "untrained encoder",
}
_CLASSIFIERS = {"svm": "SVM", "own": "own classifier"}
# From Rawlinson, Ahmed and Kowadlo (2018), at the paper's size and on the real affNIST.
_PUBLISHED = {
    ("sparse", "svm"): {"mnist": "99", "paper": "90.12"},
    ("dense", "svm"): {"paper": "60.63", "strict": "15.70"},
    ("supcaps", "own"): {"strict": "79"},
    ("cnn", "own"): {"strict": "66"},
}


def _grouped(rows: Sequence[Row]) -> dict[tuple, dict[str, Row]]:
    """One line of a table for each classifier of each run, with the controls last."""
    lines: dict[tuple, dict[str, Row]] = {}
    for row in sorted(rows, key=lambda row: row["features"] in _CONTROLS):
        key = tuple(
            row[name] for name in ("mode", "preset", "features", "classifier", "seed", "step")
        )
        lines.setdefault(key, {})[row["protocol"]] = row
    return lines


def _name(row: Row) -> str:
    if row["features"] == "untrained":
        return f"control: {_CONTROLS['untrained']}, {row['preset']}"
    if row["features"] in _CONTROLS:
        return f"control: {_CONTROLS[row['features']]}"
    return f"{row['mode']}, {row['preset']}, {_CLASSIFIERS[row['classifier']]}"


def accuracy_cell(row: Row | None) -> str:
    if row is None:
        return "–"
    low, high = row["interval"]
    return f"{100 * row['accuracy']:.2f} ±{50 * (high - low):.2f}"


def accuracy_table(rows: Sequence[Row]) -> Table:
    table = [["Features", "Seed", "Steps", "Minutes", *MNIST_PROTOCOLS]]
    for by_protocol in _grouped(rows).values():
        row = next(iter(by_protocol.values()))
        run = [str(row["seed"]), f"{row['step']:,}", f"{row['training_seconds'] / 60:.0f}"]
        run = ["–"] * 3 if row["features"] in _CONTROLS else run
        table.append(
            [_name(row), *run, *(accuracy_cell(by_protocol.get(name)) for name in MNIST_PROTOCOLS)]
        )
    chance = {row["protocol"]: f"{100 * row['chance']:.2f}" for row in rows}
    table.append(["chance", "–", "–", "–", *(chance.get(name, "–") for name in MNIST_PROTOCOLS)])
    for (mode, classifier), figures in _PUBLISHED.items():
        name = f"published: {mode}, {_CLASSIFIERS[classifier]}"
        table.append([name, "–", "–", "–", *(figures.get(name, "–") for name in MNIST_PROTOCOLS)])
    return table


def differences_table(runs: Mapping[str, Row]) -> Table:
    """A line for each setting that has several values among the named runs that have it."""
    settings = [
        {"trained_on": row["trained_on"], "step": row["step"], **row["run_settings"]}
        for row in runs.values()
    ]
    table = [["Setting", *runs]]
    for name in dict.fromkeys(name for each in settings for name in each):
        cells = [str(each.get(name, "–")) for each in settings]
        if len(set(cells) - {"–"}) > 1:
            table.append([name, *cells])
    return table


def runs_in(rows: Sequence[Row]) -> dict[str, Row]:
    """One row of each run that tells its settings, by the run's mode and seed."""
    return {f"{row['mode']} {row['seed']}": row for row in rows if "run_settings" in row}


def reconstruction_table(rows: Sequence[Row]) -> Table:
    table = [["Model", "Seed", "Steps", "MNIST", "Transformed"]]
    for by_protocol in _grouped([row for row in rows if "reconstruction_error" in row]).values():
        row = by_protocol["mnist"]
        errors = [f"{by_protocol[name]['reconstruction_error']:.2f}" for name in ("mnist", "paper")]
        table.append(
            [f"{row['mode']}, {row['preset']}", str(row["seed"]), f"{row['step']:,}", *errors]
        )
    return [*table, ["published", "–", "–", "7.75", "18.49"]]


def protocol_table(rows: Sequence[Row]) -> Table:
    lines = {
        (
            row["protocol"],
            f"{row['train_size']:,} of {row['train_set']}",
            f"{row['test_size']:,} of {row['test_set']}",
        ): None
        for row in rows
        if "train_size" in row
    }
    return [["Protocol", "Fitted on", "Scored on"], *map(list, lines)]


def equivariance_table(measures: dict[str, Row], kind: str) -> Table:
    """One kind of measure for each model that has it, and the controls of the first."""
    found = {name: row["equivariance"] for name, row in measures.items() if "equivariance" in row}
    if not found:
        return []
    first = next(iter(found.values()))
    lines = {name: each["codes"][kind] for name, each in found.items()}
    lines |= {f"control: {_CONTROLS[name]}": first[name][kind] for name in ("untrained", "pixels")}
    return [
        [kind.capitalize(), *(name.replace("_", " ") for name in first["codes"][kind])],
        *([name, *(f"{value:z.2f}" for value in line.values())] for name, line in lines.items()),
    ]


def all_tables(results: dict[str, Any]) -> dict[str, Table]:
    """The tables of a results file, by title."""
    return {
        "Accuracy": accuracy_table(results["rows"]),
        "Images": protocol_table(results["rows"]),
        "Differences": differences_table(runs_in(results["rows"])),
        "Reconstruction error": reconstruction_table(results["rows"]),
        "Consistent moves": equivariance_table(results["equivariance"], "consistency"),
        "Drawn changes": equivariance_table(results["equivariance"], "drawn"),
    }


def aligned(lines: Sequence[Sequence[object]]) -> str:
    return tabulate(lines, tablefmt="plain", disable_numparse=True)


def differences(runs: Mapping[str, Row], besides: Sequence[str] = ()) -> str:
    """To follow a table of these runs: the settings in which they differ, if there are any."""
    heading, *others = differences_table(runs)
    lines = [heading, *(line for line in others if line[0] not in besides)]
    return f"\n\nThe runs differ in:\n{aligned(lines)}" if lines[1:] else ""
