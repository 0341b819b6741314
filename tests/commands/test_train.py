import json
from pathlib import Path

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import data
from capsules.backend import is_compiling
from capsules.base import ImageModel
from experiments.__main__ import COMMANDS
from experiments.runs.logs import read_scalars
from experiments.training import trainer
from tests import sample_files
from tests.processes import finish, python, start
from tests.running import TINY, command, planned, refusal, saved_arrays, snapshot


def test_a_new_users_two_commands_say_that_they_use_the_sample():
    """As installed, in a folder that holds the user's own data/, and then a data.py too."""
    as_installed = {"cold": True, "env": {"PYTHONPATH": ""}}
    sample_files.write_image_folder(Path("data"), sample_files.noise(2, 5, 5))
    finish(python("-c", "import data; data.load", **as_installed))
    Path("data.py").write_text("raise SystemExit('mine')")
    flags = ["--mode=sparse", "--preset=tiny", "--max_steps=60"]
    out, err = finish(start("train", *flags, **as_installed))
    assert "bundled sample" in err and "loss=" in err and "60/60 [" in err
    assert not any(noise in out + err for noise in ("oneDNN", "absl", "cuda", "WARNING"))

    flags = ["--train_size=2000", "--test_size=500", "--output=r.json"]
    out, err = finish(start("svm_eval", *flags, **as_installed))
    mnist, paper = json.loads(Path("r.json").read_text())
    assert (mnist["protocol"], mnist["features"], paper["protocol"]) == ("mnist", "latent", "paper")
    assert mnist["accuracy"] > 0.5 and f"{mnist['accuracy']:.2%}" in out
    assert "sample" in mnist["test_set"] and "bundled sample" in mnist["notes"][0]
    assert "generated" in paper["test_set"] and "affNIST" not in out
    assert len(err.splitlines()) == 2

    losses = read_scalars("runs/sparse-tiny-mnist_sample-seed0/logs")["loss"]
    sample = data.load("mnist_sample")
    preprocessing = data.Preprocessing.for_source(sample)
    shifted = next(
        iter(data.training_batches(sample.train, preprocessing, batch_size=4096, seed=1))
    )
    # What the best constant picture would leave.
    assert losses[60] < 0.9 * np.var(shifted["images"], axis=0).sum()


def test_another_data_module_on_the_path_is_named(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "data.py").touch()
    _, err = finish(start("train", cold=True, env={"PYTHONPATH": str(tmp_path / "lib")}), 1)
    assert "data.py hides" in err and "Rename it" in err and len(err.splitlines()) == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_help_imports_no_tensorflow_and_shows_its_own_flags(name):
    out, err = finish(python("-X", "importtime", "-m", "experiments", name, "--help", cold=True))
    assert "tensorflow" not in err
    assert ("--save_step" in out) == (name == "train")
    assert f"sparsecaps {name}" in out and "logtostderr" not in out


def test_a_finished_run_says_so_and_stays_as_it_is(run, capsys):
    before = snapshot(run)
    command("train", *TINY, "--max_steps=60")
    command("train", f"--summary_dir={run}")
    assert capsys.readouterr().out.count("is finished") == 2
    assert snapshot(run) == before


@pytest.mark.parametrize(
    ("flag", "difference"),
    [
        ("--mode=dense", "mode is sparse there and dense here"),
        ("--seed=3", "seed is 0 there and 3 here"),
        ("--batch_size=8", "batch_size is 32 there and 8 here"),
        ("--hparams_override=routing=2", "routing is 3 there and 2 here"),
        ("--shift=2", "shift is 6 there and 2 here"),
        ("--validate", "validate is False there and True here"),
        ("--dataset=multimnist_sample", "training images"),
    ],
)
def test_contradictions_are_shown(run, flag, difference):
    before = snapshot(run)
    assert difference in refusal("train", f"--run_dir={run}", "--max_steps=70", flag)
    assert snapshot(run) == before


def test_an_unnamed_folder_does_not_inherit_an_earlier_choice(run):
    config = json.loads((run / "config.json").read_text())
    config["hparams"]["leaky"] = True
    (run / "config.json").write_text(json.dumps(config))
    command("train", *TINY, "--max_steps=60")  # As if the preset had changed since.
    (run / "config.json").write_text(json.dumps(config | {"chosen": ["leaky"]}))
    assert "leaky is True there and False here" in refusal("train", *TINY, "--max_steps=60")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--mode=spares"], "sparse|dense"),
        (["--max_step=3"], "max_steps"),
        (["--batch_size=0"], "batch_size"),
        (["sparse"], "--name=value"),
        (["--dataset=mnist"], "mnist"),
        (["--dataset=missing.npz"], "missing.npz"),
        (["--hparams_override=rooting=2"], "Did you mean routing?"),
        (["--hparams_override=routing"], "name=value"),
        (["--hparams_override=routing=1.5"], "whole number"),
        (["--hparams_override=learning_rate=nan"], "learning_rate"),
        (["--hparams_override=mask_type=top"], "weighted-routing"),
        (["--mode=supcaps", "--hparams_override=num_latent_capsules=4"], "10 classes"),
        (["--image_size=12", "--pad=0"], "too small"),
        (["--image_size=big"], "HEIGHTxWIDTH"),
        (["--preset=paper", "--image_size=500", "--batch_size=4096"], "GB of memory"),
        (["--preset=paper", "--image_size=500"], "--mode=transformer takes large images"),
        (["--mode=efficient", "--image_size=10"], "need 11×11"),
        (["--mode=transformer", "--hparams_override=num_heads=3"], "must divide the 16 atoms"),
        (["--num_gpus=99"], "sees 0"),
        (["--strategy=multi_worker"], "TF_CONFIG"),
        (["--strategy=mirrored", "--tpu=local"], "contradicts"),
    ],
)
def test_bad_flags_are_named_and_write_nothing(flags, cause):
    assert cause in refusal("train", *TINY, *flags)
    assert not list(Path().iterdir())


def test_the_paper_preset_is_the_default():
    config = planned("--dataset=mnist_sample", "--validate").config
    assert (config.mode, config.batch_size, config.max_steps) == ("sparse", 128, 30_000)
    assert (config.preprocessing.input_shape, config.preprocessing.shift) == ((40, 40, 1), 6)
    assert config.hparams["num_prime_capsules"] == 32 and "validation" in config.data.description


def test_a_long_run_names_the_smaller_preset(monkeypatch, capsys):
    monkeypatch.setattr(trainer, "_LONG_RUN_SECONDS", 0)
    sizes = "--hparams_override=conv_channels=[2],hidden_units=4,verbose=true"
    command("train", "--mode=cnn", "--dataset=mnist_sample", "--max_steps=4", sizes, "--run_dir=r")
    assert "--preset=small" in capsys.readouterr().err
    assert "weights/conv_1/kernel" in str(EventAccumulator("r/logs").Reload().Tags()["tensors"])


@pytest.mark.parametrize(
    "flag", ["--jit", "--precision=mixed_bfloat16", "--precision=mixed_float16"]
)
def test_it_learns_under_xla_and_in_half_precision(flag, monkeypatch):
    learn, compiled = ImageModel.learn, set()
    monkeypatch.setattr(ImageModel, "learn", lambda *a: compiled.add(is_compiling()) or learn(*a))
    sizes = "--hparams_override=conv_channels=2,decoder_units=[8],learning_rate=0.01"
    sizes += ",start_at_mean=false,routing=2"
    flags = [*TINY, "--pad=0", "--shift=0", "--batch_size=4", "--max_steps=30", sizes]
    command("train", *flags, "--run_dir=ours", flag)
    losses = read_scalars("ours/logs")["loss"]
    assert losses[30] < 0.8 * losses[10] and compiled == {flag == "--jit"}
    model = keras.models.load_model("ours/model.keras")
    assert model.dtype_policy.name == (flag.partition("=")[2] or "float32")
    assert {value.dtype.name for value in model(sample_files.digits(2)[0]).values()} == {"float32"}
    assert all(np.isfinite(value).all() for value in saved_arrays("ours/model.keras").values())
