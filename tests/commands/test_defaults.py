"""Defaults that train well: the tiny preset, schedules, the window, and which run is the latest."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.svm import SVC

import data
from experiments.runs.logs import read_scalars
from experiments.runs.run import Run
from tests import sample_files
from tests.running import TINY, command, planned

pytestmark = pytest.mark.usefixtures("no_tensorboard_pictures")


def accuracy():
    command("svm_eval", "--protocol=mnist", "--train_size=2000", "--output=rows.json")
    return json.loads(Path("rows.json").read_text())[0]["accuracy"]


@pytest.mark.parametrize("mode", ["sparse", "dense"])
def test_tiny_learns_codes_and_draws_digits_that_can_be_read(mode, run):
    command("train", *TINY, f"--mode={mode}", "--max_steps=60")  # For sparse, that is `run`.
    assert accuracy() > 0.5
    command("train", *TINY, f"--mode={mode}", "--save_step=1200")
    assert accuracy() >= 0.88

    run, digits = Run.open(None), data.load("mnist_sample")
    fit, test = (
        run.config.preprocessing.apply(s).read(range(1000)) for s in digits.splits.values()
    )
    drawn = run.model.activations(test, ["reconstruction"])["reconstruction"]
    reader = SVC().fit(fit.reshape(1000, -1), digits.train.labels[:1000])
    assert reader.score(drawn.reshape(1000, -1), digits.test.labels[:1000]) > 0.7


def test_tiny_learns_through_three_routed_layers():
    flags = ["--hparams_override=num_latent_layers=3", "--max_steps=400", "--save_step=400"]
    command("train", *TINY, *flags)
    assert accuracy() > 0.5


@pytest.mark.parametrize("preset", ["paper", "small"])
def test_the_faithful_presets_keep_upstreams_start(preset):
    flags = [f"--preset={preset}", "--dataset=mnist_sample", "--max_steps=50"]
    hparams = planned(*flags, "--hparams_override=num_latent_layers=2").config.hparams
    names = ("start_at_mean", "learning_rate", "decay_steps", "mask_gamma", "target_min_freq")
    assert [hparams[name] for name in names] == [False, 0.001, 2000, 12, 0.03]
    assert hparams["warmup_steps"] == 0


@pytest.mark.parametrize("mode", ["sparse", "dense"])
def test_long_leaves_the_paper_only_in_width_and_schedule(mode):
    flags = [f"--mode={mode}", "--dataset=mnist_sample"]
    paper, long = (planned(*flags, f"--preset={name}").config for name in ("paper", "long"))
    assert {name for name, value in paper.hparams.items() if long.hparams[name] != value} == {
        *("conv_channels", "num_prime_capsules", "num_latent_capsules"),
        *("target_min_freq", "target_max_freq"),
        *("learning_rate", "decay_rate", "decay_steps"),
    }
    for edge in ("target_min_freq", "target_max_freq"):  # The same, as a share of an even split.
        assert long.hparams[edge] * 10 == pytest.approx(paper.hparams[edge] * 16)
    assert long.hparams["decay_steps"] == long.max_steps
    assert (long.preprocessing, long.optimizer) == (paper.preprocessing, paper.optimizer)


@pytest.mark.parametrize(
    ("mode", "preset"), [("group", "tiny"), ("em", "paper"), ("supcaps", "small")]
)
def test_a_schedule_spans_the_run_unless_it_is_given(mode, preset):
    flags = [f"--mode={mode}", f"--preset={preset}", "--dataset=mnist_sample", "--max_steps=70"]
    flags.append("--batch_size=2")
    assert planned(*flags).config.hparams["decay_steps"] == 70
    assert planned(*flags, "--hparams_override=decay_steps=9").config.hparams["decay_steps"] == 9


def test_an_extended_run_learns_at_the_rate_of_its_new_length():
    small = "--hparams_override=capsule_types=[],conv_channels=[4],window=4"
    small += ",parts=convolution,conv_kernel_size=3"
    command("train", *TINY, "--mode=group", small, "--max_steps=10", "--run_dir=run")
    command("train", "--run_dir=run", "--max_steps=40")
    rates = read_scalars("run/logs")["learning_rate"]
    expected = [0.01 * (0.003 + 0.997 * share) for share in (0, 0.5, 0)]
    assert [rates[step] for step in (10, 20, 40)] == pytest.approx(expected, rel=1e-4)


def test_a_stored_schedule_stays_until_it_is_outgrown():
    shutil.copytree(sample_files.ROOT / "tests/released_runs/format-1/group", "run")
    spans = [
        planned("--run_dir=run", f"--max_steps={n}").config.hparams["decay_steps"] for n in (8, 900)
    ]
    assert spans == [300, 900]


def test_only_padded_digits_get_a_smaller_window():
    sample_files.write_npz(Path("x.npz"), sample_files.noise(8, 40, 40), np.arange(8) % 2)
    for flags, side in (
        (["--dataset=x.npz"], 40),
        (["--dataset=mnist_sample", "--image_size=40", "--pad=0"], 40),
        (["--dataset=mnist_sample"], 32),
    ):
        assert (
            planned("--mode=group", "--preset=tiny", *flags).config.untrained_model().side == side
        )


def test_repeating_a_finished_run_does_not_make_it_the_latest(run):
    command("train", *TINY, "--mode=cnn", "--max_steps=1", "--run_dir=later")
    command("train", *TINY, "--max_steps=60")
    assert Run.open(None).folder == "later"
