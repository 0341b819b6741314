"""What users stored with each release still opens. `tools/save_release_fixtures.py` saves it."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import data
from experiments.runs.config import FORMAT_VERSION
from tests.processes import finish, python
from tests.running import command, refusal
from tests.sample_files import ROOT
from tools.save_release_fixtures import settle_ranks

pytestmark = pytest.mark.usefixtures("no_tensorboard_pictures")

FIXTURES = sorted((ROOT / "tests" / "released_runs").glob("format-*"))
RUNS = [run for fixture in FIXTURES for run in sorted(fixture.glob("*/")) if run.name != "run"]
each_format = pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)

_OPEN_ALL = """
import pickle, sys
import keras, numpy as np
import capsules, data

digits = data.load("mnist_sample")
images, outputs = digits.test.read(range(8)), {}
model = keras.models.load_model("own_model.keras")
outputs["own_model"] = model.predict(images, verbose=0)
transformer = pickle.load(open("transformer.pickle", "rb"))
outputs["transformer"] = transformer.transform(np.round(255 * images).reshape(8, -1))
outputs["transformer_drawn"] = transformer.inverse_transform(outputs["transformer"])
outputs["labelled_4"] = np.load("codes.npz")["latent"][:8]
for name in sys.argv[2:]:
    model = keras.models.load_model(f"{name}/model.keras")
    assert int(model.optimizer.iterations.numpy()) == 4
    margin = (model.image_shape[0] - 28) // 2
    padded = np.pad(digits.train.read(range(8)), [(0,), (margin,), (margin,), (0,)])
    outputs[f"{name}_4"] = model(padded)["latent"]
np.savez(sys.argv[1], **outputs)
"""


def assert_close(ours, stored, name):
    np.testing.assert_allclose(ours, stored, atol=2e-4 * np.abs(stored).max(), err_msg=name)


def test_every_format_has_its_fixtures():
    assert [path.name for path in FIXTURES] == [f"format-{n + 1}" for n in range(FORMAT_VERSION)]


@each_format
def test_stored_models_open_in_a_fresh_process(fixture, tmp_path):
    modes = [run.name for run in RUNS if run.parent == fixture and "labelled" not in run.name]
    with contextlib.chdir(fixture):
        finish(python("-c", _OPEN_ALL, tmp_path / "ours.npz", *modes))
    ours, stored = np.load("ours.npz"), np.load(fixture / "outputs.npz")
    assert len(ours) == 4 + len(modes) >= 11
    for name, value in ours.items():
        assert_close(value, stored[name], name)


@pytest.mark.parametrize("stored", RUNS, ids=lambda run: f"{run.name}-{run.parent.name}")
def test_a_stored_run_encodes_and_resumes_as_it_did(stored):
    fixture, name = stored.parent, stored.name
    shutil.copytree(fixture / name, "run")
    images = fixture / f"{name}.npz"
    own = [f"--dataset={images}"] if images.exists() else []
    digits = Path("digits.npy")
    np.save(digits, data.load("mnist_sample").train.read(range(8)))
    before = json.loads(Path("run/config.json").read_text())
    for step in (4, 8):
        if step == 8:
            settle_ranks(Path("run"))
        command("train", "--run_dir=run", f"--max_steps={step}", *own)
        command("encode", "--run_dir=run", *(own or [f"--dataset={digits}"]))
        codes = np.load(fixture / "outputs.npz")[f"{name}_{step}"]
        assert_close(np.load("codes.npz")["latent"][:8], codes, f"step {step}")
    after = json.loads(Path("run/config.json").read_text())
    assert after["data"]["fingerprint"] == before["data"]["fingerprint"]
    changed = {key for key, value in before["hparams"].items() if after["hparams"][key] != value}
    assert changed <= {"window", "decay_steps"}


def test_a_run_of_format_1_scores_only_what_it_can_tell_from_its_images():
    shutil.copytree(FIXTURES[0] / "labelled", "run")
    shutil.copy(FIXTURES[0] / "labelled.npz", "moved.npz")
    command("svm_eval", "--run_dir=run", "--dataset=moved.npz", "--output=moved.json")
    assert json.loads(Path("moved.json").read_text())[0]["test_size"] == 8

    stored = np.load("moved.npz")
    np.savez("changed.npz", images=stored["images"][::-1], labels=stored["labels"][::-1])
    flags = ["--run_dir=run", "--dataset=changed.npz", "--output=changed.json"]
    assert "Put the originals back" in refusal("svm_eval", *flags)
    config = json.loads(Path("run/config.json").read_text())
    config["data"]["dataset"] = os.path.abspath("moved.npz")
    Path("run/config.json").write_text(json.dumps(config))
    command("svm_eval", *flags)
    first, second = (json.loads(Path(f"{n}.json").read_text())[0] for n in ("moved", "changed"))
    assert (second["test_size"], second["accuracy"]) == (8, first["accuracy"])
