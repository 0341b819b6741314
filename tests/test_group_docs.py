"""The page on group capsules shows the measured rows, every setting and a working example."""

import dataclasses
import json
import re

import numpy as np

from capsules.group.hparams import GroupHParams
from tests.sample_files import ROOT

PAGE = (ROOT / "docs" / "group.md").read_text("utf-8")


def test_each_run_has_its_line():
    results = json.loads((ROOT / "docs" / "group_results.json").read_text("utf-8"))
    for name, rows in results["runs"].items():
        scores = [f"{row['accuracy']:.2%}" for row in rows if row["classifier"] == "own"]
        assert f"| {name} | {' | '.join(scores)} |" in PAGE


def test_every_setting_is_described():
    names = {field.name for field in dataclasses.fields(GroupHParams)}
    assert names - set(re.findall(r"`(\w+)`", PAGE)) == {"verbose", "num_classes"}


def test_the_example_runs():
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], names)
    np.testing.assert_allclose(names["poses"], np.tile([0.6, 0.8, 3, -1], (5, 2, 1)), atol=1e-6)
