"""The size of the page that `explore` writes, and how soon a browser shows it."""

import contextlib
import dataclasses
import importlib.util
import os
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from experiments.cli.errors import note
from experiments.exploring.exploration import explore
from experiments.runs.choices import ImageChoice, RunChoice
from experiments.speed import timings

_SIDE = 128
_READY = "body[data-ready-at]"


def why_no_browser() -> str | None:
    if importlib.util.find_spec("playwright") is None:
        return "playwright is not installed"
    return None if _chromium() else "there is no chromium on the PATH, and CHROMIUM names none"


def _chromium() -> str | None:
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def browser() -> Iterator[Any]:
    """Playwright's handle on a Chromium that can reach no host."""
    from playwright.sync_api import sync_playwright

    flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=_chromium(), args=flags)


def seconds_to_open(tab: Any, path: Path) -> float:
    """From the start of loading until the map has been painted."""
    tab.goto(path.resolve().as_uri())
    return float(tab.wait_for_selector(_READY).get_attribute("data-ready-at")) / 1000


def measure(which: RunChoice, count: int, repeats: int) -> dict[str, float]:
    if isinstance(which.run_dir, str):
        which = dataclasses.replace(which, run_dir=os.path.abspath(which.run_dir))
    page, images = Path("page.html"), ImageChoice(dataset="textures")
    with timings.quietly_elsewhere():
        _write_textures(Path("textures"), count)
        seconds = timings.once(lambda: explore(which, images, {}, max(count, 4), str(page)))
        results = {"command_seconds": seconds, "megabytes": page.stat().st_size / 1e6}
        if not why_no_browser():
            with browser() as chromium:
                times = [_in_a_new_tab(chromium, page) for _ in range(repeats)]
            results |= {"open_seconds": statistics.median(times), "slowest_seconds": max(times)}
    if lack := why_no_browser():
        note(f"Opening the page was not measured, since {lack}.")
    return results


def _in_a_new_tab(chromium: Any, page: Path) -> float:
    with chromium.new_context() as context:
        return seconds_to_open(context.new_page(), page)


def _write_textures(folder: Path, count: int) -> None:
    """Colour noise with detail at every scale, so that the thumbnails are large."""
    folder.mkdir()
    generator = np.random.default_rng(0)
    for number in range(count):
        layers = (generator.integers(0, 256, (n, n, 3), np.uint8) for n in (3, 8, 24, 64))
        enlarged = [np.asarray(Image.fromarray(layer).resize((_SIDE, _SIDE))) for layer in layers]
        mean = np.mean(enlarged, axis=0)
        Image.fromarray(np.clip(2 * mean - 128, 0, 255).astype(np.uint8)).save(
            folder / f"{number}.jpg"
        )
