"""One self-contained page of tables and figures."""

import base64
import html
from collections.abc import Sequence
from typing import Any

from experiments import files, tables

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { border-bottom: 1px solid #ccc; padding: .25em .8em; text-align: left }
figure { display: inline-block; margin: .5em; vertical-align: top }
figcaption { width: 0; min-width: 100% }
img { max-width: 100%; max-height: 34em }
"""
_EXPLANATIONS = {
    "Accuracy": "Per cent, ± half of the 95% Wilson interval. The published figures are for the "
    "paper's size and the real affNIST. Read each model beside the controls, which learn nothing.",
    "Images": "Generated affine MNIST follows affNIST's recipe, but is not affNIST.",
    "Differences": "The settings in which the runs differ. A run is named by its mode and seed.",
    "Reconstruction error": "Squared error summed over the pixels of a test image.",
    "Equivariance": "How evenly a picture changes as one atom moves (1 at best), and how well a "
    "linear map of the top capsule recovers each parameter of a digit's transform.",
}
# The other figures have titles of their own.
_CAPTIONS = {"atom_sweeps.gif": "Each panel moves one atom of the top capsule, there and back."}


def _pictures(folder: str) -> str:
    tags = []
    for name in files.names_in(folder):
        stem, _, kind = name.rpartition(".")
        if kind in ("png", "gif"):
            content = base64.b64encode(files.read_bytes(files.join(folder, name))).decode()
            text = html.escape(stem.replace("_", " "))
            image = f'<img alt="{text}" src="data:image/{kind};base64,{content}">'
            caption = f"<figcaption>{_CAPTIONS[name]}</figcaption>" if name in _CAPTIONS else ""
            tags.append(f"<figure>{image}{caption}</figure>")
    return "\n".join(tags)


def write_report(path: str, results: dict[str, Any], figures: str, modes: Sequence[str]) -> None:
    title = "Sparse Unsupervised Capsules Generalize Better: a reproduction"
    notes = dict.fromkeys(text for row in results["rows"] for text in row["notes"])
    parts = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        f"<style>{_STYLE}</style><h1>{title}</h1>",
        *(f"<p><b>{html.escape(text)}</b></p>" for text in notes),
    ]
    for heading, table in tables.all_tables(results).items():
        if table[1:]:
            parts += [f"<h2>{heading}</h2><p>{_EXPLANATIONS[heading]}</p>", tables.as_html(table)]
    sections = {"Figures": figures} | {mode: files.join(figures, mode) for mode in modes}
    for heading, folder in sections.items():
        if pictures := _pictures(folder):
            parts.append(f"<h2>{html.escape(heading)}</h2>{pictures}")
    files.write_text(path, "\n".join(parts) + "</html>\n")
