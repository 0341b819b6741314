"""No traceback from Ctrl-C, a place that cannot be written, or a name in any alphabet."""

import os
import signal
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

from experiments.probing import plots
from tests import sample_files
from tests.processes import finish, start, wait_for
from tests.running import TINY, command, refusal


@pytest.mark.parametrize("delay", [0, 0.3, 1.5])
def test_ctrl_c_at_start_up(delay):
    process = start("train", *TINY, env={"PYTHONPROFILEIMPORTTIME": "1"}, cold=True)
    while not process.stderr.readline().rstrip().endswith("| experiments"):
        wait_for(lambda: process.poll() is None, process)
    time.sleep(delay)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert not Path("runs").exists()


def test_help_on_a_windows_stream():
    process = start(
        "attack", "--help", env={"PYTHONIOENCODING": "cp1252"}, encoding="cp1252", cold=True
    )
    assert "--epsilons" in finish(process)[0]


@pytest.mark.parametrize(
    "name",
    ["encode", "svm_eval", "visualize", "export", "attack", "benchmark", "study", "reproduce"],
)
def test_an_output_that_cannot_be_written(run, name):
    Path("file").write_text("mine")
    for output in ("file/out", "/proc/nowhere/out", "x" * 300 + "/out", os.fsdecode(b"caf\xe9")):
        assert output[:3] in refusal(name, f"--output={output}")


def test_any_name_can_stand_in_a_figure(run):
    images, labels = sample_files.digits(30, classes=3)
    names = np.array(["cost_$5_to_$10", os.fsdecode(b"caf\xe9"), "猫"])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        for number, name in enumerate(names):
            sample_files.write_image_folder(Path(name), images, names[labels])
            command("svm_eval", f"--dataset={name}", f"--output={number}.json")
        command("visualize", f"--dataset={names[1]}", "--examples=10")
    assert len(list(run.glob("evaluation/*/*-confusion.png"))) == 3
    assert (run / "figures" / "classes_by_capsule.png").exists()
    assert [plots.legible(name) for name in names[:2]] == ["cost_$5_to_$10", "caf\\xe9"]
    assert plots.legible("é猫") in ("é猫", "é\\u732b")
