"""The framed model's measured rows, as the manual's tables."""

from collections.abc import Sequence
from typing import Any

from experiments.reporting.tables import Row, Table, accuracy_cell

_CONTROLS = {
    "framed_pixels": "control: pixels, PCA-chosen views",
    "untrained": "control: untrained encoder",
    "framed_edges": "control: edges, PCA-chosen views",
}


def _pivot(rows: Sequence[Row], columns: dict[str, tuple[str, str, int]]) -> Table:
    """Each column is one (protocol, classifier, number of training images)."""
    lines: dict[str, dict[tuple, Row]] = {}
    for row in sorted(rows, key=lambda row: row["features"] in _CONTROLS):
        name = _CONTROLS.get(row["features"], f"{row['mode']} capsules, framed")
        lines.setdefault(name, {})[row["protocol"], row["classifier"], row["train_size"]] = row
    return [
        ["Features", *columns],
        *(
            [name, *(accuracy_cell(line[key]) for key in columns.values())]
            for name, line in lines.items()
        ),
    ]


def all_tables(results: dict[str, Any]) -> dict[str, Table]:
    by_protocol = {name: (name, "svm", 60_000) for name in ("mnist", "strict")}
    by_labels = {"No labels": ("strict", "clusters", 60_000)} | {
        f"{count:,} labels": ("strict", "svm", count) for count in (100, 1000, 10_000)
    }
    errors = results["median_pose_error"]
    return {
        "Accuracy": _pivot(results["rows"], by_protocol),
        "Few labels": _pivot(results["rows"], by_labels),
        "Pose error": [
            ["Estimate", *(name.replace("_", " ") for name in errors["search"])],
            *([name, *(f"{e:.3f}" for e in row.values())] for name, row in errors.items()),
        ],
    }
