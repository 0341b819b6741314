"""The manual's examples run, its flags exist, and its links lead somewhere."""

import dataclasses
import importlib
import json
import re
import shlex

import pytest

import capsules
from experiments.attacks import trial as robustness
from experiments.reporting import tables
from experiments.research import variants
from tests import framed_tables
from tests.sample_files import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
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


@pytest.mark.parametrize("page", ["README.md", "docs/framed.md"])
def test_the_pretrained_model_gives_codes(page):
    example, names = blocks(ROOT / page, "python")[0], {}
    exec(example, names)
    assert names["codes"].shape == (100, 16, 32)


def test_every_setting_is_described():
    for model, pages in (
        (capsules.SparseCaps, ["library"]),
        (capsules.FramedCaps, ["library", "framed"]),
        (capsules.MatrixCapsNet, ["extensions"]),
    ):
        text = "".join((ROOT / "docs" / f"{page}.md").read_text("utf-8") for page in pages)
        names = {field.name for field in dataclasses.fields(model.hparams_class)}
        assert names - set(re.findall(r"`(\w+)`", text)) <= {"verbose"}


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
    assert_shown("results", variants.table("ablations", results["ablations"]))
    assert tables.as_markdown(tables.accuracy_table(results["rows"])) in PAGES[0].read_text("utf-8")


def measured(name):
    return json.loads((ROOT / "docs" / f"{name}_results.json").read_text("utf-8"))


def assert_shown(name, table):
    page = (ROOT / "docs" / f"{name}.md").read_text("utf-8")
    assert tables.as_markdown(table) in page, f"It needs:\n{tables.as_markdown(table)}"


def test_the_tuning_table_is_the_rows_of_held_out_digits():
    table = [["Mode", "Change", "Steps", "Minutes", "Classifier", "mnist", "affine"]]
    for trial in json.loads((ROOT / "docs" / "results.json").read_text("utf-8"))["tuning"]:
        run, settings = trial["rows"][0], trial["settings"]
        classifier = "own" if run["mode"] == "supcaps" else "svm"
        rows = [row for row in trial["rows"] if row["classifier"] == classifier]
        assert all("validation" in row["test_set"] for row in rows)
        line = [run["mode"], f"`{settings}`" if settings else "none", f"{run['step']:,}"]
        line += [f"{run['training_seconds'] / 60:.0f}", classifier]
        table.append(line + [f"{100 * row['accuracy']:.2f}" for row in rows])
    assert_shown("results", table)


def paper_size_table(rows):
    table = [["Features", "Steps", "Minutes", "Labels", "paper", "Transformed error"]]
    for row in rows:
        scores = [f"{row['train_size']:,}", tables.accuracy_cell(row)]
        if row["features"] == "latent":
            run = [f"{row['step']:,}", f"{row['training_seconds'] / 60:.0f}"]
            table.append(["sparse", *run, *scores, f"{row['reconstruction_error']:.2f}"])
        else:
            table.append([f"control: {row['features'].replace('_', ' ')}", "–", "–", *scores, "–"])
    return table


def test_the_curve_at_the_papers_size_is_the_measured_rows():
    rows = json.loads((ROOT / "docs" / "results.json").read_text("utf-8"))["paper_size"]
    assert {(row["preset"], row["protocol"]) for row in rows} == {("paper", "paper")}
    assert_shown("results", paper_size_table(rows))


def tiny_table(rows):
    table = [["Mode", "Routed layers", "Steps", "Features", "mnist"]]
    for row in rows:
        run = [row["mode"], str(row["run_settings"]["num_latent_layers"]), f"{row['step']:,}"]
        run = run if row["features"] == "latent" else ["control", run[1], "–"]
        table.append([*run, row["features"], tables.accuracy_cell(row)])
    return table


def test_the_tiny_presets_table_is_the_measured_rows():
    rows = json.loads((ROOT / "docs" / "results.json").read_text("utf-8"))["tiny"]
    assert_shown("results", tiny_table(rows))


def test_the_framed_tables_are_the_measured_rows():
    for table in framed_tables.all_tables(measured("framed")).values():
        assert_shown("framed", table)


def test_the_studies_and_the_attack_are_the_measured_rows():
    results = measured("extensions")
    for name in ("depth", "em", "band"):
        assert_shown("extensions", variants.table(name, results[name]))
    rows = [row for row in results["attack"]["rows"] if row["epsilon"] in (0.05, 0.1)]
    assert_shown("extensions", robustness.table(rows, results["attack"]["chance"]))
