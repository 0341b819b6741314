"""Depth, EM routing, the band and their studies, through the real commands."""

import json
from pathlib import Path

import numpy as np
import pytest

from experiments.families.registry import family_for
from experiments.research import comparison, layer_measures, variants
from experiments.runs.config import all_hparams
from experiments.runs.logs import read_scalars
from tests import sample_files
from tests.running import TINY, assert_same_state, command, refusal, without_its_end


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


def test_every_variant_is_a_valid_run():
    family = family_for("sparse", "tiny")
    for variant in (variant for each in variants.STUDIES.values() for variant in each):
        mode = family.modes[variant.mode]
        usual = mode.presets["tiny"].hparams | mode.hparams
        known = all_hparams(family, usual)
        assert all(known[name] != value for name, value in variant.hparams.items())
        family.model_class(**usual | variant.hparams)
    assert variants.STUDIES["band"][1].folder == "sparse-num_latent_capsules_8-auto_band_false"


def test_a_study_measures_each_variant_once(monkeypatch, capsys, no_tensorboard_pictures):
    one_pass = variants.Variant("one pass", "dense", {"routing": 1, "num_latent_layers": 2})
    monkeypatch.setitem(variants.STUDIES, "depth", [one_pass, variants.STUDIES["em"][-1]])
    flags = ["--studies=depth", "--dataset=mnist_sample", "--max_steps=2"]
    flags += ["--train_size=100", "--test_size=20"]
    command("study", *flags)
    path = Path("runs/study-tiny/depth.json")
    uniform, em = rows = json.loads(path.read_text())
    # One pass leaves the couplings uniform, and the tie goes to the first capsule.
    layers = [(layer["routing_entropy"], layer["dead_capsules"]) for layer in uniform["layers"]]
    assert layers == [(1, 15)] * 2 and em["layers"][0]["routing_entropy"] < 0.9
    assert "1.00, 1.00" in capsys.readouterr().out

    monkeypatch.setattr(comparison, "_measure", lambda *_: pytest.fail("This was done already."))
    command("study", *flags)
    assert json.loads(path.read_text()) == rows
    assert "past --max_steps=1" in refusal("study", *flags, "--max_steps=1")
