"""Runs the real commands in this process, and reads what they write."""

import importlib
import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from experiments import train
from experiments.training.planning import plan_run

TINY = ("--preset=tiny", "--dataset=mnist_sample")
GROUP = (
    *(*TINY, "--mode=group"),
    "--hparams_override=capsule_types=[2],conv_channels=[8,16],window=24,"
    "conv_kernel_size=3,window_jitter=1",
)


def command(name, *arguments):
    importlib.import_module(f"experiments.{name}").COMMAND.run([str(a) for a in arguments])


def refusal(name, *arguments):
    """The message of a command that must fail cleanly."""
    with pytest.raises(SystemExit) as stop:
        command(name, *arguments)
    message = stop.value.code
    assert message.startswith("error: ") and len(message.splitlines()) <= 2
    return message


def planned(*flags):
    """What `train` would do."""
    return plan_run(train.request_of(train.COMMAND.parse(flags)))


def saved_arrays(path):
    """Every weight, sparsity variable and optimizer slot of a .keras file, read without Keras."""
    arrays = {}

    def keep(name, item):
        if isinstance(item, h5py.Dataset) and "metrics" not in name and "tracker" not in name:
            arrays[name] = item[()]

    with zipfile.ZipFile(path) as archive:
        h5py.File(io.BytesIO(archive.read("model.weights.h5"))).visititems(keep)
    return arrays


def assert_same_state(run, other, tolerance, optimizer=True):
    ours, theirs = saved_arrays(run / "model.keras"), saved_arrays(other / "model.keras")
    assert ours.keys() == theirs.keys() and any("optimizer" in name for name in ours)
    for name, value in ours.items():
        if optimizer or "optimizer" not in name:
            np.testing.assert_allclose(value, theirs[name], rtol=0, atol=tolerance, err_msg=name)


def without_its_end(run, copy):
    """Copies a run without its last checkpoint, and returns the flag that resumes the copy."""
    shutil.copytree(run, copy)
    for lost in (copy / "model.keras", max(copy.glob("checkpoints/*.keras"))):
        lost.unlink()
    return f"--run_dir={copy}"


def contents_of(page):
    """The data in a page that `explore` wrote."""
    text = Path(page).read_text("utf-8")
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text, re.S)[1])


def snapshot(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "lock" not in path.name)
    return {path: path.read_bytes() for path in paths}
