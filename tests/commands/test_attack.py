"""The attacks, against what is known of linear models, and the command."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from sklearn.linear_model import LogisticRegression

from experiments.attacks import methods
from experiments.attacks.trial import Trial, detection_auc, masking_signs
from tests import sample_files
from tests.running import TINY, command, refusal

pytestmark = pytest.mark.usefixtures("no_tensorboard_pictures")

FEW = ("--train_size=300", "--test_size=40", "--pgd_steps=10")


def two_classes():
    rng = np.random.default_rng(0)
    labels = 3 + 4 * rng.integers(0, 2, 300)
    images = 0.4 + 0.02 * labels[:, None, None, None] + rng.uniform(-0.1, 0.1, (300, 3, 3, 1))
    return images.astype("float32"), labels


def test_both_attacks_are_optimal_against_a_linear_model():
    images, labels = two_classes()
    victim = methods.Victim.logistic(lambda x: x, images, labels)
    flat = images.reshape(300, -1).astype(float)
    flat, scale = flat - flat.mean(axis=0), np.sqrt(flat.var(axis=0).mean())
    linear = LogisticRegression(alpha=10).fit(flat / scale, labels)
    margins = np.where(labels == 7, 1, -1) * linear.decision_function(flat / scale)
    survives = margins > 0.03 * np.abs(linear.coef_).sum() / scale
    assert 0.3 < survives.mean() < 0.8
    np.testing.assert_array_equal(victim.is_right(images, labels), margins > 0)
    for altered in (
        methods.fgsm(victim, images, labels, 0.03),
        methods.pgd(victim, images, labels, 0.03, 10, np.random.default_rng(0)),
    ):
        assert np.abs(altered - images).max() == pytest.approx(0.03, abs=1e-6)
        np.testing.assert_array_equal(victim.is_right(altered, labels), survives)


def test_a_model_that_hides_its_gradients_is_caught():
    images, labels = two_classes()
    honest = methods.Victim.logistic(lambda x: x, images, labels)
    hiding = methods.Victim.logistic(tf.stop_gradient, images, labels)
    trial = Trial(images, labels, honest, steps=10, seed=0)

    def rows(victim):
        return [{"model": "m"} | trial.row(victim, epsilon, None) for epsilon in (0.1, 1)]

    assert masking_signs(rows(honest)) == []
    hidden = rows(hiding)
    assert hidden[0]["pgd"] > 0.8 and hidden[0]["worst"] == 0
    signs = " ".join(masking_signs(hidden))
    assert "where none should be" in signs and "Transfer leaves 0.0%" in signs


def test_the_worst_case_counts_the_images_that_survive_every_attack(monkeypatch):
    images, labels = two_classes()
    victim = methods.Victim.logistic(lambda x: x, images, labels)
    assert victim.is_right(images[:10], labels[:10]).all()
    other_class = 0.4 + 0.02 * (10 - labels[:10, None, None, None].astype("float32"))

    def spoilt(*indices):
        return np.where(
            np.isin(np.arange(10), indices)[:, None, None, None], other_class, images[:10]
        )

    altered = {"noise": spoilt(0), "fgsm": spoilt(1, 2), "pgd": spoilt(2, 3, 4)}
    monkeypatch.setattr(Trial, "_altered", lambda *_: altered)
    row = Trial(images[:10], labels[:10], victim, steps=1, seed=0).row(victim, 0.1, None)
    assert [row[name] for name in ("clean", *altered, "worst")] == [1, 0.9, 0.8, 0.7, 0.5]


def test_the_auc_counts_pairs():
    assert detection_auc(np.array([1, 3]), np.array([2, 4])) == 0.75


def test_runs_side_by_side(run, capsys):
    command("train", *TINY, "--mode=cnn", "--max_steps=200", "--run_dir=cnn")
    command("attack", f"--run_dir={run}", "--run_dir=cnn", *FEW, "--epsilons=0,0.1")
    results = json.loads((run / "attack" / "attack.json").read_text())
    rows = {(row["model"], row["epsilon"]): row for row in results["rows"]}
    assert list(rows) == [(m, e) for m in ("sparse", "cnn", "control: pixels") for e in (0.1, 1)]
    for (model, epsilon), row in rows.items():
        assert row["clean"] > 0.4 and row["pgd"] < row["clean"] - 0.3
        assert epsilon < 1 or row["pgd"] == 0
        assert ("transfer" in row) == (model != "cnn") and ("pgd_auc" in row) == (model == "sparse")
    assert results["transferred_from"] == "cnn" and "AUC, noise" in capsys.readouterr().out
    assert (run / "attack" / "accuracy_by_epsilon.png").exists()

    command("train", *TINY, "--mode=cnn", "--max_steps=1", "--pad=0", "--run_dir=unpadded")
    assert "one at a time" in refusal("attack", "--run_dir=cnn", "--run_dir=unpadded")


def test_a_supervised_run_is_attacked_through_the_head_that_is_scored(group_run):
    command("svm_eval", "--protocol=own", "--train_size=300", "--test_size=100", "--output=r.json")
    command("attack", "--train_size=300", "--test_size=100", "--pgd_steps=2", "--epsilons=0.1")
    latent, own = json.loads(Path("r.json").read_text())
    row = json.loads((group_run / "attack/attack.json").read_text())["rows"][0]
    assert row["classifier"] == "own" and row["clean"] == own["accuracy"] != latent["accuracy"]
    assert row["pgd"] < row["noise"]


def test_one_run_on_own_images_gets_a_stand_in():
    images, labels = sample_files.digits(200)
    np.savez("set.npz", images=images, labels=labels)
    command("train", "--preset=tiny", "--mode=dense", "--dataset=set.npz", "--max_steps=1")
    command("attack", *FEW, "--epsilons=0.3", "--output=out")
    results = json.loads(Path("out/attack.json").read_text())
    assert results["transferred_from"] == "a stand-in CNN"
    pixels = results["rows"][2]
    assert pixels["model"] == "control: pixels" and pixels["transfer"] < pixels["noise"] - 0.2


@pytest.mark.parametrize("epsilons", ["8", "-0.1", "big", "nan", ""])
def test_epsilons_are_fractions(epsilons):
    assert "from 0 to 1" in refusal("attack", f"--epsilons={epsilons}")


def test_a_users_file_is_left_alone(run):
    Path("out").mkdir()
    Path("out/accuracy_by_epsilon.png").write_text("mine")
    assert "left alone" in refusal("attack", "--output=out")
