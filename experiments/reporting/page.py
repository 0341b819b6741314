"""One self-contained page of tables and figures."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from experiments.reporting import tables
from experiments.storage import files

_EXPLANATIONS = {
    "Accuracy": "Per cent, ± half of the 95% Wilson interval. The published figures are for the "
    "paper's size and the real affNIST. Read each model beside the controls, which learn nothing.",
    "Images": "Generated affine MNIST follows affNIST's recipe, but is not affNIST.",
    "Differences": "The settings in which the runs differ. A run is named by its mode and seed.",
    "Reconstruction error": "Squared error summed over the pixels of a test image.",
    "Consistent moves": "One parameter of a centred digit changes. This is the cosine between its "
    "code's move and the other digits' mean move: 1 if all move alike, and 0 if unrelated.",
    "Drawn changes": "A digit's code is moved by the other digits' mean move. This is the share of "
    "the true change in its pixels that the decoder then draws.",
}


def _pictures(folder: str) -> list[tuple[str, str, str]]:
    """The name, the format and the Base64 of each."""
    pictures = []
    for name in files.names_in(folder):
        stem, _, kind = name.rpartition(".")
        if kind in ("png", "gif"):
            content = base64.b64encode(files.read_bytes(files.join(folder, name))).decode()
            pictures.append((stem.replace("_", " "), kind, content))
    return pictures


def write_report(path: str, results: dict[str, Any], figures: str, modes: Sequence[str]) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    folders = {"Figures": figures} | {mode: files.join(figures, mode) for mode in modes}
    page = templates.get_template("report.html").render(
        title="Sparse Unsupervised Capsules Generalize Better: a reproduction",
        notes=dict.fromkeys(text for row in results["rows"] for text in row["notes"]),
        tables=tables.all_tables(results),
        explanations=_EXPLANATIONS,
        sections={heading: _pictures(folder) for heading, folder in folders.items()},
    )
    files.write_text(path, page)
