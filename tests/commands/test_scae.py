"""The stacked capsule autoencoder, through the commands."""

import dataclasses
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from experiments.cli.errors import UserError
from experiments.families.scae import Stacked
from experiments.probing import plots, probes
from experiments.runs.folders import write_config
from experiments.runs.logs import read_scalars
from experiments.scoring.classifiers import Classifier
from tests import sample_files
from tests.lite import run_tflite
from tests.processes import finish, start
from tests.running import TINY, assert_same_state, command, planned

NARROW = "conv_channels=[4],conv_strides=[2],num_parts=3,num_objects=4,summary_width=4,set_blocks=0"


def test_the_tiny_preset_learns_and_is_logged_encoded_and_drawn():
    command("train", *TINY, "--mode=scae", "--save_step=1500", "--run_dir=run")
    flags = ["--protocol=mnist", "--features=latent,mass", "--train_size=2000"]
    command("svm_eval", *flags, "--output=rows.json")
    prior, posterior = json.loads(Path("rows.json").read_text())
    assert prior["step"] == 1500 and min(prior["accuracy"], posterior["accuracy"]) > 0.5

    excess = list(read_scalars("run/logs")["loss/image_excess"].values())
    assert 0 < excess[-1] < excess[0] / 2 < 100  # The floor alone is 1470.

    np.save("digits.npy", sample_files.digits(5)[0])
    command("encode", "--dataset=digits.npy")
    codes = np.load("codes.npz")
    assert codes["part_poses"].shape == (5, 12, 6) and codes["part_presences"].shape == (5, 12)
    np.testing.assert_allclose(codes["latent"].sum(axis=(1, 2)), 1, 1e-5)

    command("visualize", "--examples=20", "--output=figures")
    drawn = {path.stem for path in Path("figures").glob("*.png")}
    assert drawn >= {"templates", "parts", "classes_by_capsule", "reconstructions"}
    hue, saturation, value = np.array(Image.open("figures/parts.png").convert("HSV")).T
    assert len(np.unique(hue[(saturation > 200) & (value > 100)] // 16)) >= 3


def test_the_paper_preset_is_the_authors_configuration():
    config = planned("--mode=scae", "--preset=paper", "--dataset=mnist_sample").config
    model = config.untrained_model()
    assert model.count_params() == 3_539_923
    assert (config.optimizer, config.batch_size, config.max_steps) == ("rmsprop", 128, 300_000)
    assert (config.preprocessing.input_shape, config.preprocessing.shift) == ((40, 40, 1), 6)
    rates = [float(model.hparams.schedule()(step)) for step in (0, 20_000, 300_000)]
    assert rates == pytest.approx([3e-5] * 3) and model.hparams.target_presence == 3.2


def test_the_authors_form_trains_by_rmsprop_and_converts_to_tflite():
    flags = ["--mode=scae", "--preset=paper", "--dataset=mnist_sample", "--batch_size=4"]
    command("train", *flags, f"--hparams_override={NARROW}", "--max_steps=2", "--run_dir=run")
    model, images = keras.models.load_model("run/model.keras"), sample_files.digits(3)[0][..., None]
    assert (model.optimizer.momentum, model.optimizer.epsilon) == (0.9, 0.01 / 16)
    command("export", "--output=encoder.tflite")
    lite = run_tflite(Path("encoder.tflite").read_bytes(), images / 255)
    np.testing.assert_allclose(lite["latent"], model.encode(images), rtol=0, atol=1e-4)


@pytest.mark.usefixtures("no_tensorboard_pictures")
@pytest.mark.parametrize("likelihood", ["whole", "parts"])
def test_two_devices_take_the_terms_over_the_whole_batch(likelihood):
    settings = f"--hparams_override={NARROW},likelihood={likelihood}"
    np.save("digits.npy", sample_files.digits(8)[0])
    flags = ["--mode=scae", "--dataset=digits.npy", "--batch_size=8", "--max_steps=2", settings]
    for folder in ("one", "two"):
        write_config(folder, dataclasses.replace(planned(*flags).config, precision="float64"))
    command("train", "--run_dir=one")
    finish(start("train", "--run_dir=two", "--strategy=mirrored", "--cpu_devices=2"))
    assert_same_state(Path("two"), Path("one"), 1e-7)


@pytest.mark.parametrize(
    ("side", "strides"), [(12, (1, 1, 1, 1)), (28, (2, 1, 1, 1)), (40, (2, 2, 1, 1))]
)
def test_the_strides_suit_the_images(side, strides):
    np.save("noise.npy", sample_files.noise(10, side, side, 3))
    assert planned("--mode=scae", "--dataset=noise.npy").config.hparams["conv_strides"] == strides


def test_the_benchmark_times_each_form(capsys, monkeypatch):
    monkeypatch.setitem(Stacked.modes["scae"].presets["tiny"].hparams, "num_parts", 2)
    command("benchmark", "--parts=scae", "--preset=tiny", "--repeats=1", "--output=speed.json")
    plain, _, fast = json.loads(Path("speed.json").read_text())["scae"].values()
    assert f"{fast:.3f} s a step, {plain / fast:.1f}× as fast" in capsys.readouterr().out


def test_kmeans_uses_labels_only_as_names():
    rng = np.random.default_rng(0)
    blobs = np.arange(900) % 3
    points, names = 9 * np.eye(3)[blobs] + rng.normal(size=(900, 3)), np.array([2, 0, 1])[blobs]
    mostly_wrong = np.where(rng.random(900) < 0.7, rng.integers(0, 3, 900), names)
    score = Classifier("kmeans").fit(points[:800], mostly_wrong[:800], 3)
    np.testing.assert_array_equal(score(points[800:]).argmax(axis=1), names[800:])


def test_kmeans_refuses_fewer_images_than_classes():
    with pytest.raises(UserError, match="2 images are too few"):
        Classifier("kmeans").fit(np.eye(2), np.array([[0, 1], [2, 3]]), 4)


def test_wins_are_counted_for_each_object_and_many_columns_keep_their_names():
    outputs = {"latent": np.eye(130)[[5, 5, 128], :, None]}
    counts = probes.wins_by_class(outputs, np.array([[0, 1], [1, 2], [2, 0]]), 3)
    assert counts[:, [5, 128]].tolist() == [[1, 1], [2, 0], [1, 1]] and counts.sum() == 6
    names = [str(129 - column) for column in range(130)]
    axes = plots.count_matrix(counts, "", ("class", "abc"), ("capsule", names)).axes[0]
    shown = [label.get_text() for label in axes.get_xticklabels()]
    assert shown == [names[place] for place in axes.get_xticks()] and 40 < len(shown) <= 64
