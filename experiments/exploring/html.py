"""Joins the page's markup, styles, scripts and contents into one file."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2

_SOURCES = Path(__file__).parent / "page"
# They share one scope, in this order.
_SCRIPTS = ("elements", "pictures", "labels", "map", "grids", "atoms", "views", "main")


def render(contents: dict[str, Any]) -> str:
    """The page may run its own script and styles, and load nothing."""
    script = "\n".join((_SOURCES / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    style = (_SOURCES / "page.css").read_text("utf-8")
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(_SOURCES), autoescape=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.filters["digest"] = _digest
    return templates.get_template("page.html").render(contents=contents, script=script, style=style)


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
