import csv
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import data
from experiments.probing import streaming
from experiments.scoring import svm
from experiments.scoring.classifiers import Classifier, predictions
from experiments.scoring.features import centre
from experiments.scoring.protocols import Protocols, Sampling
from tests import sample_files
from tests.running import TINY, command, refusal

pytestmark = pytest.mark.usefixtures("no_tensorboard_pictures")

SHORT = ("--train_size=300", "--test_size=200")


def evaluate(*flags):
    command("svm_eval", *SHORT, *flags, "--output=out/rows.json")
    return json.loads(Path("out/rows.json").read_text())


def sample_outputs(run, prefix, count):
    images, labels = sample_files.read_mnist(sample_files.ROOT / "data" / "assets", prefix)
    padded = np.pad(images[:count], [(0, 0), (6, 6), (6, 6)])
    model = keras.models.load_model(Path(run, "model.keras"))
    return model.predict(padded, verbose=0), labels[:count]


def test_scores_are_scikit_learns_on_the_saved_models_codes(run):
    (fit, fit_labels), (test, labels) = (
        sample_outputs(run, "train", 300),
        sample_outputs(run, "t10k", 200),
    )

    def accuracy(classifier, masked):
        x, y = (
            (o["latent"] * (o["mask"][..., None] if masked else 1)).reshape(-1, 256)
            for o in (fit, test)
        )
        return classifier.fit(x, fit_labels).score(y, labels)

    # Solved to the end, since two solvers that stop early may split a close duel differently.
    exact = "--svm_hparams_override=tol=1e-7"
    latent, masked = evaluate("--protocol=mnist", "--features=latent,masked", exact)
    theirs = SVC(C=100, gamma=0.1, tol=1e-7, break_ties=True)
    assert latent["accuracy"] == accuracy(theirs, False)
    assert masked["accuracy"] == accuracy(theirs, True)
    # Wilson's bounds p solve (accuracy − p)² = z²·p·(1 − p) / n.
    share, spread = latent["accuracy"], 1.959964**2 / 200
    bounds = np.sort(np.roots([1 + spread, -2 * share - spread, share**2]))
    assert latent["interval"] == pytest.approx(bounds, abs=1e-5)
    (row,) = evaluate(
        "--protocol=mnist", "--classifier=logistic", "--logistic_hparams_override=C=9"
    )
    logistic = OneVsRestClassifier(LogisticRegression(alpha=1 / 9, tol=0.001, solver="liblinear"))
    with pytest.warns(FutureWarning, match="liblinear"):
        assert row["accuracy"] == accuracy(logistic, False)

    (path,) = run.glob("evaluation/*/mnist-latent-svm-confusion.csv")
    counts = np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:]
    assert np.trace(counts) / 200 == latent["accuracy"]
    np.testing.assert_array_equal(counts.sum(axis=1), np.bincount(labels))


def test_codes_are_cached_by_model_and_images(run, monkeypatch):
    calls, encode = [], streaming.encode
    monkeypatch.setattr(streaming, "encode", lambda *a: calls.append(len(a[1])) or encode(*a))
    first = evaluate("--protocol=mnist")
    assert evaluate("--protocol=mnist") == first and calls == [300, 200]
    next((run / "cache").iterdir()).write_bytes(b"cut")
    assert evaluate("--protocol=mnist") == first and len(calls) == 3
    assert evaluate("--protocol=mnist", "--step=30")[0]["step"] == 30 and len(calls) == 5


def test_the_protocols_images():
    source = data.load("mnist_sample")
    protocols = Protocols(source, data.Preprocessing.for_source(source))
    mnist, paper, affine, strict = map(protocols.task, ["mnist", "paper", "affine", "strict"])
    np.testing.assert_array_equal(paper.fit.split.labels, np.tile(source.test.labels, 6))
    np.testing.assert_array_equal(affine.fit.split.labels, source.train.labels)
    seventh = data.affine_digits(source.test, seed=0, passes=7).read([12_000, 13_999])
    for task in (paper, affine, strict):
        np.testing.assert_array_equal(task.scored.split.read([0, -1]), seventh)
    np.testing.assert_array_equal(strict.fit.split.read([5])[:, 6:34, 6:34], source.train.read([5]))
    assert not np.array_equal(affine.fit.split.read([5]), mnist.fit.split.read([5]))

    protocols.sampling = Sampling(all_cases=True, labels_per_class=3)
    assert len(protocols.task("strict").scored.split) == 64_000
    assert list(np.bincount(protocols.task("mnist").fit.split.labels)) == [3] * 10


def test_real_affnist_is_used_and_named_but_never_in_tuning(run):
    images, labels = sample_files.digits(140)
    folder = Path("affnist")
    moved = np.pad(images, [(0, 0), (0, 12), (12, 0)])
    sample_files.write_affnist(folder / "test.mat.zip", moved, labels)
    paper, affine = evaluate("--affnist_dir=affnist", "--protocol=paper", "--protocol=affine")
    assert (paper["test_set"], paper["train_size"], paper["test_size"]) == ("affNIST", 120, 20)
    assert affine["test_set"] == "affNIST" and affine["train_set"].startswith("generated")

    command("train", *TINY, "--mode=cnn", "--validate", "--max_steps=1")
    Path("out/rows.json").unlink()
    row, _ = evaluate("--affnist_dir=affnist", "--protocol=strict")
    assert row["test_set"].startswith("generated") and "validation" in row["test_set"]


def test_supervised_runs_report_their_own_classifier_and_ensembles_sum_it():
    for seed in (1, 2):
        command(
            "train", *TINY, "--mode=cnn", f"--seed={seed}", f"--run_dir=r{seed}", "--max_steps=40"
        )
    rows = evaluate("--run_dir=r1", "--run_dir=r2", "--protocol=mnist")
    assert [row["run"] for row in rows] == ["ensemble", "ensemble", "r1", "r1", "r2", "r2"]
    (first, labels), (second, _) = (sample_outputs(name, "t10k", 200) for name in ("r1", "r2"))
    expected = [first["scores"] + second["scores"], first["scores"], second["scores"]]
    for row, scores in zip(rows[1::2], expected, strict=True):
        assert (row["classifier"], row["accuracy"]) == ("own", np.mean(scores.argmax(1) == labels))


def test_class_names_stay_text(run):
    images, labels = sample_files.digits(40, classes=2)
    names = np.array(["=1+1", "$\\bad{$ <b>"])
    sample_files.write_npz(Path("own.npz"), images, names[labels])
    rows = evaluate("--dataset=own.npz", "--labels_per_class=4", "--features=pixels,untrained")
    assert [(row["protocol"], row["train_size"]) for row in rows] == [("own", 8)] * 2
    (path,) = run.glob("evaluation/own-*/own-pixels-svm-report.csv")
    assert [line[0] for line in csv.reader(path.read_text().splitlines())][1:] == [
        names[1],
        "'=1+1",
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--protocol=hard"], "strict"),
        (["--step=7"], "It has: 30, 60"),
        (["--run_dir=nowhere"], "no run in nowhere"),
        (["--svm_hparams_override=C=-1"], "C must be"),
        (["--logistic_hparams_override=C=1"], "--classifier=logistic"),
        (["--output=runs"], "is a folder"),
        (["--affnist_dir=."], "--download"),
        (["--dataset=multimnist_sample", "--protocol=strict"], "needs MNIST"),
    ],
)
def test_bad_flags_are_named(run, flags, cause):
    assert cause in refusal("svm_eval", *flags)


def test_no_run_yet():
    assert "no run" in refusal("svm_eval")


@pytest.mark.parametrize(("gamma", "largest"), [(0.1, 10**4), ("scale", 60)])
def test_the_fast_svm_finds_svcs_solution(monkeypatch, gamma, largest):
    monkeypatch.setattr(svm, "_FIRST_SAMPLES", 10)
    monkeypatch.setattr(svm, "_LARGEST_MATRIX_SIDE", largest)
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, 1500)
    points = 100 + rng.normal(size=(1500, 5)) + 2.5 * np.eye(5)[labels]
    ours = Classifier(C=10, gamma=gamma, tol=1e-7).fit(points[:1000], labels[:1000], 5)(
        points[1000:]
    )
    theirs = SVC(C=10, gamma=gamma, tol=1e-7).fit(points[:1000], labels[:1000])
    np.testing.assert_allclose(ours[:, :4], theirs.decision_function(points[1000:]), atol=1e-3)
    assert np.all(ours[:, 4] == -np.inf)


@pytest.mark.parametrize("name", ["svm", "logistic"])
def test_two_objects_are_predicted_in_either_order(name):
    labels = np.array([[a, b] for a in range(4) for b in range(4) if a != b] * 3)
    features = np.eye(4)[labels].sum(axis=1)
    scores = Classifier(name).fit(features, labels, 4)(features)
    np.testing.assert_array_equal(predictions(scores, labels), labels)


def test_centring():
    images = np.zeros((2, 5, 7, 1), "float32")
    images[0, 0, 5] = 1
    assert np.argwhere(centre(images)).tolist() == [[0, 2, 3, 0]]
