import contextlib
import os
import shutil

import filelock
import pytest

from experiments.training.summaries import Summaries
from tests.processes import finish, start
from tests.running import GROUP, TINY


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_tensorboard_pictures(monkeypatch):
    """For tests that train models whose pictures another test draws. They take a third of a run."""
    monkeypatch.setattr(Summaries, "add_checkpoint", lambda *_: None)


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    """Returns train(name, *flags), which gives a run that all tests and workers share.

    It trains in a new process, as a user's command does. So must a test that expects its bits.
    """
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def train(name, *flags, **options):
        folder = root / f"trained-{name}"
        with filelock.FileLock(f"{folder}.lock"), contextlib.chdir(root):
            if not (done := folder.with_suffix(".done")).exists():
                finish(start("train", *flags, f"--run_dir={folder}", **options))
                done.touch()
        return folder

    return train


@pytest.fixture(scope="session")
def _sparse(trained_once):
    return trained_once("sparse", *TINY, "--max_steps=60", "--save_step=30")


@pytest.fixture
def run(_sparse, tmp_path):
    """A sparse run of 60 steps, with checkpoints at 30 and 60, as the only run in runs/."""
    return shutil.copytree(_sparse, tmp_path / "runs" / "sparse-tiny-mnist_sample-seed0")


@pytest.fixture(scope="session")
def _group(trained_once):
    one_thread = {"TF_NUM_INTEROP_THREADS": "1"}
    return trained_once("group", *GROUP, "--max_steps=100", "--save_step=60", env=one_thread)


@pytest.fixture
def group_run(_group, tmp_path):
    return shutil.copytree(_group, tmp_path / "runs" / "group")
