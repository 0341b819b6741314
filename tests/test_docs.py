"""The manual's examples run, its flags exist, and its links lead somewhere."""

import importlib
import json
import re
import shlex

import pytest

from experiments import tables
from tests.sample_files import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def test_the_library_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(ROOT / "docs" / "library.md", "python")), names)
    assert names["codes"].shape == (256, 16, 16)
    assert names["drawn"].shape == (256, 28, 28, 1)
    assert names["rows"].shape == (256, 784)


def test_the_commands_parse():
    script = "\n".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    calls = re.findall(r"python -m (experiments\.\w+)(.*)", script)
    assert len(calls) > 10
    for module, arguments in calls:
        importlib.import_module(module).COMMAND.parse(shlex.split(arguments, comments=True))


@each_page
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_tables_of_results_are_the_measured_rows():
    results = json.loads((ROOT / "docs" / "results.json").read_text("utf-8"))
    page = (ROOT / "docs" / "results.md").read_text("utf-8")
    for title in ("Accuracy", "Reconstruction error", "Equivariance"):
        table = tables.all_tables(results)[title]
        assert tables.as_markdown(table) in page, f"It needs:\n{tables.as_markdown(table)}"
    assert tables.as_markdown(tables.accuracy_table(results["rows"])) in PAGES[0].read_text("utf-8")
