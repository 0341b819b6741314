import contextlib
import shutil

import pytest

from tests.running import TINY, command


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def _trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with contextlib.chdir(folder):
        command("train", *TINY, "--max_steps=60", "--save_step=30", "--run_dir=run")
    return folder / "run"


@pytest.fixture
def run(_trained, tmp_path):
    """A sparse run of 60 steps, with checkpoints at 30 and 60, as the only run in runs/."""
    return shutil.copytree(_trained, tmp_path / "runs" / "sparse-tiny-mnist_sample-seed0")
