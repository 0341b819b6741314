"""Results as a table on screen, and as files in the run's folder."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from experiments import figures, files, tables
from experiments.evaluation import Result
from experiments.tables import Row


def aligned(lines: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        for line in cells
    )


def table(rows: Sequence[Row]) -> str:
    several = len({row["run"] for row in rows}) > 1
    header = ["run", "step", "protocol", "features", "classifier", "accuracy", "95% interval"]
    lines = [[*header, "chance", "fitted", "scored", "settings", "test set"]]
    for row in rows:
        low, high = row["interval"]
        settings = row.get("classifier_settings") or {}
        lines.append(
            [
                *(row["run"], "–" if row["step"] is None else row["step"]),
                *(row["protocol"], row["features"], row["classifier"]),
                *(f"{row['accuracy']:.2%}", f"{100 * low:.1f}–{100 * high:.1f}"),
                *(f"{row['chance']:.2%}", row.get("train_size", "–"), row["test_size"]),
                ",".join(f"{name}={value}" for name, value in settings.items()) or "–",
                row["test_set"],
            ]
        )
    scores = aligned(lines if several else [line[1:] for line in lines])
    return scores + differences({row["run"]: row for row in rows if row["run"] != "ensemble"})


def differences(runs: Mapping[str, Row]) -> str:
    """To follow a table of these runs: the settings in which they differ, if there are any."""
    lines = tables.differences_table(runs)
    return f"\n\nThe runs differ in:\n{aligned(lines)}" if lines[1:] else ""


def save_details(result: Result, class_names: Sequence[str], folder: str) -> None:
    """Writes the row, a confusion matrix and a per-class report."""
    row = result.row()
    stem = files.join(folder, f"{row['protocol']}-{row['features']}-{row['classifier']}")
    truth, predicted = result.labels.ravel(), result.predicted.ravel()
    classes = np.arange(len(class_names))
    files.write_json(f"{stem}.json", row)

    counts = confusion_matrix(truth, predicted, labels=classes)
    lines = [[name, *line] for name, line in zip(class_names, counts.tolist(), strict=True)]
    files.write_csv(f"{stem}-confusion.csv", [["true \\ predicted", *class_names], *lines])
    title = f"{row['protocol']}, {row['features']}: {row['accuracy']:.2%}\n{row['test_set']}"
    figure = figures.count_matrix(counts, title, ("true", class_names), ("predicted", class_names))
    figures.save(figure, f"{stem}-confusion.png")

    *rates, support = precision_recall_fscore_support(
        truth, predicted, labels=classes, zero_division=0
    )
    report = zip(class_names, *np.round(rates, 4), support, strict=True)
    files.write_csv(
        f"{stem}-report.csv", [("class", "precision", "recall", "f1", "images"), *report]
    )
