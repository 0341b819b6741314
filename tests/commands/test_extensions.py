"""Depth, EM routing, the band and their studies, through the real commands."""

import json
from pathlib import Path

import numpy as np
import pytest

from experiments.research import layer_measures
from experiments.runs.logs import read_scalars
from tests import sample_files
from tests.running import TINY, assert_same_state, command, without_its_end


def test_each_layer_of_a_deep_run_is_logged_drawn_and_resumed(capsys):
    np.save("digits.npy", sample_files.digits(100)[0])
    flags = ["--preset=tiny", "--dataset=digits.npy", "--batch_size=8"]
    flags.append("--hparams_override=num_latent_layers=2,num_latent_capsules=8,routing=2")
    command("train", *flags, "--max_steps=52", "--save_step=30", "--run_dir=straight")
    assert "Warning" not in capsys.readouterr().err
    command("train", without_its_end(Path("straight"), Path("run")))
    assert_same_state(Path("run"), Path("straight"), 0)
    curves = read_scalars("run/logs")
    lower, upper = (
        [curves[f"win_frequency{suffix}/capsule_{j:02d}"][50] for j in range(8)]
        for suffix in ("_1", "")
    )
    assert lower != upper and sum(lower) == pytest.approx(1) == sum(upper)
    assert "boost_1/capsule_07" in curves
    command("visualize", "--examples=10")
    assert len(list(Path("run/figures").glob("lifetime_sparsity*.png"))) == 2


def test_a_given_band_that_cannot_be_met_is_named_once(capsys, no_tensorboard_pictures):
    settings = "num_latent_layers=2,num_latent_capsules=8,routing=1,auto_band=false"
    command("train", *TINY, "--max_steps=1", f"--hparams_override={settings}")
    assert capsys.readouterr().err.count("cannot all keep to the band") == 1


def test_the_supervised_em_network_learns(no_tensorboard_pictures):
    command("train", *TINY, "--mode=em", "--max_steps=120", "--hparams_override=decay_steps=120")
    command("svm_eval", "--train_size=200", "--test_size=200", "--output=rows.json")
    own = json.loads(Path("rows.json").read_text())[-1]
    assert own["classifier"] == "own" and own["accuracy"] > 0.4


@pytest.mark.parametrize(
    ("flag", "capsules"), [("--mode=em", 5), ("--hparams_override=routing_type=em", 16)]
)
def test_em_routing_takes_smallnorbs_shapes(flag, capsules):
    sample_files.write_tfrecords(
        Path("train.tfrecords"), sample_files.noise(30, 96, 96, 2), np.arange(30) % 5
    )
    flags = ["--preset=tiny", "--dataset=train.tfrecords", "--batch_size=4", "--max_steps=2"]
    command("train", *flags, flag, "--run_dir=run")
    command("encode")
    assert json.loads(Path("run/config.json").read_text())["preprocessing"]["crop"] == [32, 32]
    latent = np.load("codes.npz")["latent"]
    assert latent.shape == (30, capsules, 16) and np.isfinite(latent).all()


def test_routing_entropy_ignores_idle_inputs():
    coupling = np.array([[[0.25] * 4, [1, 0, 0, 0], [0.5, 0.5, 0, 0]]] * 4)
    weights = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 3], [1, 3, 0]])
    entropy = layer_measures.routing_entropy(coupling, weights)
    np.testing.assert_allclose(entropy, [1, 0, 0.5, 0.25], atol=1e-9)
