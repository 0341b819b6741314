"""What is trained on, what is scored, and what a score is called."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.svm import SVC

import data
from experiments.runs.choices import ImageChoice
from experiments.runs.images import open_images
from experiments.runs.run import Run
from experiments.scoring.classifiers import Classifier
from tests import sample_files as write
from tests.running import TINY, command, planned, refusal

pytestmark = pytest.mark.usefixtures("no_tensorboard_pictures")

IMAGES, LABELS = write.digits(80, classes=2)
BRIEF = ("--preset=tiny", "--max_steps=1", "--batch_size=4", "--run_dir=run")


def rows_of(*flags):
    Path("rows.json").unlink(missing_ok=True)
    command("svm_eval", *flags, "--output=rows.json")
    return json.loads(Path("rows.json").read_text())


def pixels_of(split):
    return {image.tobytes() for image in split.read(slice(None))[..., 0]}


def scored(dataset):
    return open_images(Run.open("run"), ImageChoice(dataset))[0].test


def test_a_trained_on_image_is_not_scored_wherever_it_lies():
    write.write_image_folder(Path("photos"), IMAGES[:60], LABELS[:60])
    command("train", *BRIEF, "--mode=cnn", "--dataset=photos")
    trained = pixels_of(data.load("photos").train)
    shutil.rmtree("run/checkpoints")  # As a run is passed on.

    Path("photos").rename("moved")
    colour = np.stack([IMAGES[60], IMAGES[60], IMAGES[61]], axis=2)
    Image.fromarray(colour).save("moved/0/000.png")
    write.write_image_folder(Path("renamed"), IMAGES[59::-1], LABELS[59::-1], ".bmp")
    write.write_npz(Path("packed.npz"), IMAGES, 1 - LABELS)
    for dataset, count in (("moved", 12), ("renamed", 12), ("packed.npz", 16)):
        test = scored(dataset)
        assert len(test) == count and not pixels_of(test) & trained
        assert {row["test_size"] for row in rows_of(f"--dataset={dataset}")} == {count}

    np.savez("both.npz", x_train=IMAGES[60:], y_train=LABELS[60:], x_test=IMAGES, y_test=LABELS)
    assert pixels_of(scored("both.npz")) == pixels_of(data.load("both.npz").test) - trained


def test_a_run_that_has_seen_every_image_is_drawn_and_not_scored():
    write.write_npz(Path("plain.npz"), IMAGES)
    write.write_npz(Path("named.npz"), IMAGES, LABELS)
    command("train", *BRIEF, "--dataset=plain.npz", "--hparams_override=routing=1")
    for name in ("svm_eval", "attack"):
        assert "trained on every image" in refusal(name, "--dataset=named.npz")
    command("visualize", "--examples=10")
    assert Path("run/figures/reconstructions.png").exists()


def test_the_packaged_model_knows_its_training_digits():
    images, labels = write.read_mnist(write.ROOT / "data" / "assets")
    mixed = np.concatenate([images[:20], IMAGES[:10]]), np.concatenate([labels[:20], LABELS[:10]])
    np.savez("x.npz", x_train=IMAGES[10:], y_train=LABELS[10:], x_test=mixed[0], y_test=mixed[1])
    assert rows_of("--pretrained", "--dataset=x.npz")[0]["test_size"] == 10
    assert "--protocol=own" in refusal(
        "svm_eval", "--pretrained", "--dataset=x.npz", "--protocol=mnist"
    )


def test_unsupervised_training_uses_every_image_that_is_not_scored():
    write.write_image_folder(Path("flat"), IMAGES)
    write.write_image_folder(Path("kaggle/train"), IMAGES[:20], LABELS[:20])
    write.write_image_folder(Path("kaggle/test/unknown"), IMAGES[20:])
    np.savez("two.npz", x_train=IMAGES[:20], x_test=IMAGES[20:])
    write.write_npz(Path("ids.npz"), IMAGES, np.arange(80))
    everything = {image.tobytes() for image in np.float32(IMAGES) / 255}
    for dataset, held in (("flat", 0), ("kaggle", 4), ("two.npz", 0), ("ids.npz", 0)):
        plan = planned(*BRIEF, f"--dataset={dataset}")
        source, preprocessing = plan.source, plan.config.preprocessing
        epoch = data.training_batches(source.trained_on, preprocessing, batch_size=80, seed=0)
        used = {image.tobytes() for image in next(iter(epoch))["images"].numpy()}
        assert len(used) == 80 - held
        assert used == everything - (pixels_of(source.test) if held else set())

    command("train", *BRIEF, "--dataset=kaggle", "--hparams_override=routing=1")
    (row,) = rows_of()
    assert (row["train_size"], row["test_size"]) == (16, 4)
    assert len(Run.open("run").trained_images) == 76
    supervised = planned("--preset=tiny", "--mode=cnn", "--dataset=kaggle")
    assert len(supervised.source.trained_on) == 16


def test_identifiers_are_no_classes_but_one_shot_sets_are(run):
    write.write_npz(Path("ids.npz"), IMAGES, np.arange(80))
    assert "identifiers" in refusal("svm_eval", "--dataset=ids.npz")
    assert "identifiers" in refusal("train", *BRIEF, "--mode=cnn", "--dataset=ids.npz")
    each = np.arange(40)
    np.savez("shots.npz", x_train=IMAGES[:40], y_train=each, x_test=IMAGES[:40], y_test=each)
    (row,) = rows_of("--dataset=shots.npz")
    assert (row["accuracy"], row["chance"]) == (1, 1 / 40)
    write.write_npz(Path("many.npz"), write.noise(4004, 4, 5), np.arange(4004) // 2)
    assert "limit is 2,000" in refusal("svm_eval", "--dataset=many.npz")


def test_untransformed_digits_are_never_called_affnist(run):
    centred = np.pad(IMAGES, [(0,), (6,), (6,)])
    path = write.write_affnist(Path("just_centered/test.mat"), centred, LABELS)
    assert "untransformed" in refusal("svm_eval", "--affnist_dir=just_centered")
    assert "affNIST" not in data.load(str(path)).description


def test_warps_of_one_digit_are_not_scored_against_one_another(run):
    warped = np.roll(np.pad(IMAGES, [(0,), (6,), (6,)]), 9, axis=1)
    write.write_affnist(Path("sets/test.mat"), np.tile(warped, (126, 1, 1)), np.tile(LABELS, 126))
    assert "other warps" in refusal("svm_eval", "--dataset=affnist", "--data_dir=sets")


def test_other_images_under_mnists_names_get_none_of_its_protocols():
    clothes = write.noise(20, 28, 28), LABELS[:20]
    write.write_idx_folder(Path("other"), clothes, clothes)
    write.write_idx_folder(Path("part"), write.digits(20), write.digits(10))
    assert not data.load("mnist", "other").is_mnist and data.load("mnist", "part").is_mnist


def test_gamma_follows_the_codes_on_a_users_data(run, capsys):
    labels = np.arange(80) % 4 // 3
    np.savez(
        "x.npz", x_train=IMAGES[:40], y_train=labels[:40], x_test=IMAGES[40:], y_test=labels[40:]
    )
    (row,) = rows_of("--dataset=x.npz")
    assert "gamma=scale" in (out := capsys.readouterr().out) and "75.00%" in out
    command("encode", "--dataset=x.npz")
    codes = np.load("codes.npz")["latent"].reshape(80, -1)
    expected = SVC(C=100, gamma="scale").fit(codes[:40], labels[:40]).score(codes[40:], labels[40:])
    assert (row["accuracy"], row["chance"]) == (expected, 0.75)


def test_a_table_of_runs_says_how_they_differ(run, capsys):
    flags = ["--max_steps=1", "--hparams_override=routing=1", "--batch_size=4", "--run_dir=other"]
    command("train", *TINY, *flags)
    rows_of(f"--run_dir={run}", "--run_dir=other", "--train_size=50", "--test_size=20")
    lines = capsys.readouterr().out.partition("differ in:\n")[2].splitlines()[1:]
    assert [line.split() for line in lines if not line.startswith("Confusion")] == [
        ["step", "60", "1"],
        ["batch_size", "32", "4"],
        ["routing", "3", "1"],
    ]


@pytest.mark.parametrize("group_samples", [1000, 25, 4])
def test_many_small_classes_get_svcs_solution(monkeypatch, group_samples):
    monkeypatch.setattr("experiments.scoring.svm._GROUP_SAMPLES", group_samples)
    rng = np.random.default_rng(0)
    labels = np.concatenate([np.arange(12), rng.integers(0, 12, 138)])
    points = rng.normal(size=(150, 12)) + 3 * np.eye(12)[labels]
    ours = Classifier(C=10, gamma=0.05, tol=1e-7).fit(points[:90], labels[:90], 12)(points[90:])
    theirs = SVC(C=10, gamma=0.05, tol=1e-7).fit(points[:90], labels[:90])
    np.testing.assert_allclose(ours, theirs.decision_function(points[90:]), atol=1e-4)
