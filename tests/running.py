"""Runs the real commands, in this process where that is enough, and reads what they write."""

import importlib
import io
import os
import subprocess
import sys
import time
import zipfile

import h5py
import numpy as np
import pytest

from tests.sample_files import ROOT

TINY = ("--preset=tiny", "--dataset=mnist_sample")


def command(name, *arguments):
    importlib.import_module(f"experiments.{name}").COMMAND.run([str(a) for a in arguments])


def refusal(name, *arguments):
    """The message of a command that must fail cleanly."""
    with pytest.raises(SystemExit) as stop:
        command(name, *arguments)
    message = stop.value.code
    assert message.startswith("error: ") and len(message.splitlines()) <= 2
    return message


def start(name, *arguments, env=None, **options):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TF_CPP", "TF_ENABLE"))}
    return subprocess.Popen(
        [sys.executable, "-m", f"experiments.{name}", *map(str, arguments)],
        env=inherited | {"PYTHONPATH": str(ROOT)} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, code=0):
    """Waits for the exit status `code`, and returns stdout and stderr."""
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == code and "Traceback" not in err, err
    return out, err


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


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


def snapshot(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "lock" not in path.name)
    return {path: path.read_bytes() for path in paths}
