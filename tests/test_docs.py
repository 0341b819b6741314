"""The manual's examples run, its flags exist, and its links lead somewhere."""

import dataclasses
import importlib
import json
import re
import shlex

import keras
import numpy as np
import pytest
from tabulate import tabulate

import capsules
from experiments.attacks import report
from tests import doc_tables
from tests.sample_files import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def test_the_library_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    keras.utils.set_random_seed(0)
    exec("\n".join(blocks(ROOT / "docs" / "library.md", "python")), names)
    assert names["codes"].shape == (256, 16, 16)
    assert names["drawn"].shape == (256, 28, 28, 1)
    assert names["rows"].shape == (256, 784)
    assert names["accuracy"] > 0.6
    assert np.mean(names["classes"] == names["unseen"].labels[:10]) > 0.5
    loaded, few = keras.models.load_model("classifier.keras"), names["images"][:3]
    np.testing.assert_allclose(loaded(few), names["classifier"](few), atol=1e-6)


def test_the_segmenter_separates_two_overlapping_shapes():
    names = {}
    keras.utils.set_random_seed(0)
    exec(blocks(ROOT / "docs" / "convolutional.md", "python")[0], names)
    found, masks = names["found"], names["masks"] > 0

    def overlap(guess):
        return (guess & masks).sum(axis=(0, 1, 2)) / (guess | masks).sum(axis=(0, 1, 2))

    assert overlap(found).min() > 0.8 > overlap(names["images"] > 0).max()
    assert found[masks.all(axis=3)].all(axis=1).mean() > 0.8


def test_the_group_example_runs():
    names = {}
    exec(blocks(ROOT / "docs" / "group.md", "python")[0], names)
    np.testing.assert_allclose(names["poses"], np.tile([0.6, 0.8, 3, -1], (5, 2, 1)), atol=1e-6)


@pytest.mark.usefixtures("cached_resnet")
def test_the_views_example_runs():
    names = {}
    exec(blocks(ROOT / "docs" / "views.md", "python")[0], names)
    assert [names[name].shape for name in ("codes", "kinds", "rows")] == [
        (32, 32, 16),
        (32,),
        (32, 512),
    ]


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
        (capsules.GroupCapsNet, ["group"]),
        (capsules.ViewCaps, ["views"]),
        (capsules.EfficientCapsNet, ["efficient"]),
        (capsules.TransformerCaps, ["transformer"]),
        (capsules.StackedCaps, ["scae"]),
    ):
        text = "".join((ROOT / "docs" / f"{page}.md").read_text("utf-8") for page in pages)
        names = {field.name for field in dataclasses.fields(model.hparams_class)}
        assert names - set(re.findall(r"`(\w+)`", text)) <= {"verbose", "num_classes"}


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


def measured(name):
    return json.loads((ROOT / "docs" / f"{name}.json").read_text("utf-8"))


def tables_in(page):
    found = re.findall(r"(?m)(?:^\|.*\n)+", (ROOT / page).read_text("utf-8"))
    lines = ([line for line in each.splitlines() if "---" not in line] for each in found)
    return [[[cell.strip() for cell in line.split("|")[1:-1]] for line in each] for each in lines]


def assert_shown(name, *expected):
    for table in expected:
        assert table in tables_in(f"docs/{name}.md"), tabulate(table, "firstrow", "github")


def test_the_results_are_the_measured_rows():
    results = measured("results")
    assert_shown("results", *doc_tables.results_tables(results).values())
    assert_shown("results", doc_tables.tiny_table(results["tiny"]))


def test_the_headlines_are_the_measured_rows():
    _, *ours, _ = tables_in("README.md")[0]
    *expected, (ordinary, _, warped) = doc_tables.headline_cells(
        *(measured(n)["rows"] for n in ("results", "framed_results"))
    )
    assert [line[1:] for line in ours] == expected
    assert f"{ordinary}% of those and {warped}% of" in (ROOT / "README.md").read_text("utf-8")


def test_the_framed_tables_are_the_measured_rows():
    assert_shown("framed", *doc_tables.framed_tables(measured("framed_results")).values())


def test_the_views_tables_are_the_measured_rows():
    results = measured("views_results")
    few, *others = doc_tables.views_tables(results["rows"])
    assert_shown("views", few, *others, doc_tables.scratch_table(results["scratch"]))
    readme = (ROOT / "README.md").read_text("utf-8")
    assert all(f"{few[line][-1].split()[0]}%" in readme for line in (1, 2, 3, 5, -1))
    assert f"{results['scratch'][0]['accuracy']:.2%}" in readme


def test_the_predictions_tables_are_the_measured_rows():
    results, names = measured("predict_results"), {}
    table = doc_tables.naming_table(results["plankton"])
    assert_shown("predict", table, doc_tables.digits_table(results["digits"]["rows"]))
    readme = (ROOT / "README.md").read_text("utf-8")
    assert all(f"{line[1].split()[0]}%" in readme for line in table[1:3])
    exec(blocks(ROOT / "docs" / "predict.md", "python")[0], names)
    assert np.mean(names["probabilities"].argmax(axis=1) == names["labelled"].labels[100:]) > 0.9


def test_the_studies_and_the_attack_are_the_measured_rows():
    results = measured("extensions_results")
    assert_shown("extensions", doc_tables.studies_table(results["studies"]))
    rows = [row for row in results["attack"]["rows"] if row["epsilon"] in (0.05, 0.1)]
    assert_shown("extensions", report.table(rows, results["attack"]["chance"]))


def test_the_attention_tables_are_the_measured_rows():
    results = measured("attention_results")
    assert_shown("efficient", doc_tables.efficient_table(results["efficient"]))
    scores, *others = doc_tables.transformer_tables(results)
    assert_shown("transformer", scores, *others)
    assert_shown("which-model", *doc_tables.family_tables(results))
    readme = (ROOT / "README.md").read_text("utf-8")
    own = doc_tables.efficient_table(results["efficient"])[1][4]
    assert all(f"{cell.split()[0]}%" in readme for cell in (own, scores[1][3]))


def test_the_stacked_capsules_tables_are_the_measured_rows():
    scores, *others = doc_tables.scae_tables(measured("scae_results"))
    assert_shown("scae", scores, *others)
    readme = (ROOT / "README.md").read_text("utf-8")
    assert all(f"{cell.split()[0]}%" in readme for cell in scores[1][1:3])


def test_each_group_run_has_its_line():
    lines = [line for table in tables_in("docs/group.md") for line in table]
    for name, rows in measured("group_results")["runs"].items():
        assert [name, *(f"{r['accuracy']:.2%}" for r in rows if r["classifier"] == "own")] in lines


def test_the_files_that_the_manual_names_exist():
    ours = [page for page in PAGES if page.name not in ("upstream.md", "CHANGELOG.md")]
    names = re.findall(r"`([a-z_/]+\.py)`", "".join(page.read_text("utf-8") for page in ours))
    source = [path for folder in ROOT.glob("[!.]*/") for path in folder.rglob("*.py")]
    assert {name for name in names if not any(path.match(name) for path in source)} == {"data.py"}
