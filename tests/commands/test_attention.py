"""Efficient-CapsNet and the capsule transformer, through the commands."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests import sample_files
from tests.running import TINY, command, planned


@pytest.mark.usefixtures("no_tensorboard_pictures")
@pytest.mark.parametrize("mode", ["efficient", "transformer", "suptransformer"])
def test_the_tiny_preset_reads_nine_digits_in_ten_after_600_steps(mode):
    command("train", *TINY, f"--mode={mode}", "--max_steps=600")
    command("svm_eval", "--protocol=mnist", "--output=rows.json")
    rows = json.loads(Path("rows.json").read_text())
    assert len(rows) == 1 + (mode != "transformer")
    assert min(row["accuracy"] for row in rows) > 0.9


def photos(side):
    images = sample_files.noise(10, side, side, 3)
    return f"--dataset={sample_files.write_npz(Path('photos.npz'), images, np.arange(10) % 2)}"


def test_efficient_takes_the_authors_network_that_is_nearest_to_the_images():
    def chosen(*flags):
        config = planned("--mode=efficient", *flags).config
        names = ("conv_strides", "prime_kernel_size", "norm", "augment")
        return config.preset, config.preprocessing.shift, *(config.hparams[n] for n in names)

    digits, pairs = "--dataset=mnist_sample", "--dataset=multimnist_sample"
    assert chosen(digits) == ("small", 0, (1, 1, 1, 2), None, "batch", "digits")
    assert chosen(digits, "--pad=6") == ("small", 6, (1, 1, 2, 2), None, "batch", "none")
    assert chosen(pairs, "--preset=paper") == ("paper", 0, (1, 1, 2, 2), 5, "batch", "none")
    assert chosen(digits, "--invert")[-1] == "none"
    assert chosen(photos(48)) == ("small", 0, (2, 1, 1, 2), None, "instance", "objects")


def test_efficient_crops_and_relights_smallnorb_once():
    records = sample_files.shared("upstream-records/testduo.tfrecords")
    config = planned("--mode=efficient", f"--dataset={records}").config
    found = config.preprocessing
    assert (found.size, found.crop, found.jitter) == ((64, 64), (48, 48), False)
    assert config.hparams["augment"] == "light"


@pytest.mark.parametrize(("side", "strides"), [(12, (1, 1, 1)), (40, (2, 2, 1)), (224, (2, 2, 2))])
def test_the_transformers_strides_suit_the_images(side, strides):
    assert planned("--mode=transformer", photos(side)).config.hparams["conv_strides"] == strides


@pytest.mark.parametrize("mode", ["efficient", "suptransformer"])
def test_two_overlapping_digits_are_trained_on_and_drawn(mode):
    command(
        "train", f"--mode={mode}", "--preset=tiny", "--dataset=multimnist_sample", "--max_steps=2"
    )
    command("visualize", "--examples=20", "--output=figures")
    assert Path("figures/reconstructions.png").exists()
