"""The direction of imports, where families are named, and the package's version."""

import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

import capsules
from experiments.families.registry import FAMILIES
from tests.processes import finish, python
from tests.sample_files import ROOT

PYTHON = (ROOT / ".python-version").read_text("utf-8").strip()


def test_imports_run_one_way_and_have_no_cycles():
    """The contracts are in pyproject.toml."""
    linter = Path(sys.executable).with_name("lint-imports")
    out, _ = finish(python(linter, "--no-cache", cold=True, cwd=ROOT))
    assert re.search(r"[1-9] kept, 0 broken", out)


# The paper's two models are what import_checkpoint, study and attack are about.
@pytest.mark.parametrize("family", FAMILIES[2:], ids=lambda family: family.model)
def test_only_its_own_files_and_the_registry_name_a_family(family):
    folder = type(family).__module__.rpartition(".")[2]
    own = (f"capsules/{folder}/", f"experiments/families/{folder}", "capsules/__init__.py")
    naming = re.compile(rf"{family.model}|(capsules|families)\.{folder}\b")
    paths = (path for name in ("capsules", "experiments") for path in (ROOT / name).rglob("*.py"))
    others = {
        name
        for path in paths
        if not (name := path.relative_to(ROOT).as_posix()).startswith(own)
        and naming.search(path.read_text("utf-8"))
    }
    # The packaged model is a framed one, and the paper's model can route by EM.
    known = {"framed": {"capsules/pretrained.py"}, "em": {"capsules/model.py"}}
    assert others == known.get(folder, set())


@pytest.mark.parametrize("module", ["experiments", "experiments.train"])
def test_the_version_is_one_everywhere(module):
    version = capsules.__version__
    assert finish(python("-m", module, "--version", cold=True))[0] == f"sparsecaps {version}\n"
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert re.findall(r"## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"))[0] == version


@pytest.mark.parametrize(
    ("target", "framework", "oldest_python"),
    [
        ("", "tensorflow>=2.22,<3", PYTHON),
        ("gpu", "tensorflow[and-cuda]>=2.22,<3", PYTHON),
        ("tpu", "tensorflow-tpu>=2.20,<3", "3.13"),
        ("jax", "jax>=0.12", PYTHON),
        ("torch", "torch>=2.16", PYTHON),
    ],
)
def test_each_install_has_one_framework(monkeypatch, target, framework, oldest_python):
    monkeypatch.setenv("SPARSECAPS_FOR", target)
    monkeypatch.setitem(sys.modules, "setuptools", setuptools := mock.Mock())
    runpy.run_path(str(ROOT / "setup.py"))
    needs = setuptools.setup.call_args.kwargs["install_requires"]
    assert [name for name in needs if re.match("tensorflow(?!-data)|jax|torch", name)] == [
        framework
    ]
    assert any(name.startswith("keras") for name in needs)
    # Ours would conflict with the older one that tensorflow-tpu asks for.
    assert any(name.startswith("tensorboard") for name in needs) == (target in ("", "gpu"))
    assert setuptools.setup.call_args.kwargs["python_requires"] == f">={oldest_python}"
