"""The tool that trains without the commands must agree with them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from experiments.runs.run import Run
from tests.running import command

SAMPLE = ["--preset=tiny", "--dataset=mnist_sample", "--mode=dense"]


def tool(*flags):
    arguments = [sys.executable, "-m", "tools.train_preset", "made", *SAMPLE, *flags]
    return subprocess.run(arguments, capture_output=True, text=True)


def test_it_trains_and_scores_as_the_commands_do():
    # Dense and slow, so that rounding does not grow. `fit` would take the mean of other images.
    settings = {"num_latent_capsules": 4, "learning_rate": 0.0001, "start_at_mean": False}
    finished = tool("--steps=50", "--protocol=mnist", f"--settings={json.dumps(settings)}")
    assert finished.returncode == 0, finished.stderr
    overrides = ",".join(f"{name}={value}" for name, value in settings.items())
    command("train", *SAMPLE, "--max_steps=50", f"--hparams_override={overrides}", "--run_dir=run")
    command("svm_eval", "--protocol=mnist", "--features=latent", "--output=rows.json")
    command("import_checkpoint", "--checkpoint=made/model.keras", "--run_dir=imported")
    weights = (Run.open(name).model.get_weights() for name in ("imported", "run"))
    for ours, theirs in zip(*weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    (ours,), (theirs,) = (json.loads(Path(f, "rows.json").read_text()) for f in ("made", "."))
    assert ours.keys() >= theirs.keys()
    for name in ("classifier_settings", "train_size", "test_size", "step"):
        assert ours[name] == theirs[name]
    for name in ("accuracy", "reconstruction_error"):
        assert ours[name] == pytest.approx(theirs[name], abs=0.005)


def test_a_misspelt_protocol_is_refused_before_training():
    finished = tool("--protocol=papr")
    assert finished.returncode and "--protocol takes" in finished.stderr
    assert not Path("made").exists()
