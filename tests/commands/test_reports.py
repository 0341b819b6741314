"""The figures, the reproduction's report and the benchmark."""

import contextlib
import json
from pathlib import Path

import pytest
from PIL import Image

import capsules
from experiments.families.registry import family_of
from experiments.reporting import gallery
from experiments.reporting.page import write_report
from experiments.research import reproduction
from experiments.scoring import evaluation
from experiments.speed import backends, timings
from experiments.speed.memory import peak_gigabytes
from experiments.training.request import Request
from tests import sample_files
from tests.processes import FORKING, finish, python
from tests.running import command, refusal


def test_reproduce_writes_its_report_and_then_has_nothing_to_do(run, monkeypatch):
    flags = ["--preset=tiny", "--dataset=mnist_sample", "--max_steps=60", "--modes=sparse,cnn"]
    flags += ["--train_size=200", "--test_size=30"]
    # A report of one mode comes first, and must leave no figure behind in the next.
    command("reproduce", *(flag.removesuffix(",cnn") for flag in flags))
    command("reproduce", *flags)
    folder = Path("runs/report-tiny")
    rows = json.loads((folder / "results.json").read_text())["rows"]
    kinds = {(row["mode"], row["features"]) for row in rows}
    assert len(rows) == 4 * len(kinds) and kinds == {
        *(("sparse", name) for name in ("latent", "pixels", "centred_pixels", "untrained")),
        *(("cnn", name) for name in ("latent", "scores")),
    }
    page = (folder / "report.html").read_text()
    assert all(f"<td>{100 * row['accuracy']:.2f} ±" in page for row in rows)
    assert page.count('src="data:image/') == page.count("src=") == 10 and "90.12" in page
    assert page.count("<figcaption>") == page.count("data:image/gif") == 1

    for owner, name in ((evaluation.Evaluator, "results"), (gallery, "draw_all")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("This was done already."))
    command("reproduce", *flags)
    assert (folder / "report.html").read_text() == page
    assert "--seeds" in refusal("reproduce", "--seeds=one")


def test_reproduce_takes_only_the_conditions_that_have_its_preset(monkeypatch):
    flags = ["--dataset=mnist_sample", "--max_steps=1"]
    assert "cnn has no" in refusal("reproduce", *flags, "--preset=long", "--modes=sparse,cnn")
    assert not Path("runs").exists()
    taken = []
    monkeypatch.setattr(reproduction, "reproduce", lambda _, modes, __: taken.append(modes))
    for preset in ("long", "small"):
        command("reproduce", *flags, f"--preset={preset}")
    assert taken == [["sparse", "dense"], ["sparse", "dense", "supcaps", "cnn"]]


def test_figures_take_their_sizes_from_the_model():
    sample_files.write_npz(Path("x.npz"), sample_files.noise(30, 18, 21, 2))
    sizes = "--hparams_override=num_latent_capsules=5,num_latent_atoms=3,routing=2"
    command("train", "--preset=tiny", "--mode=dense", "--dataset=x.npz", "--max_steps=2", sizes)
    command("visualize", "--output=figures")
    assert {path.stem for path in Path("figures").iterdir()} == {
        *("reconstructions", "each_capsule", "ranked_support", "atom_sweeps"),
        *("lifetime_sparsity", "equivariance", ".not-data", ".sparsecaps"),
    }
    with Image.open("figures/atom_sweeps.gif") as animation:
        assert animation.width / animation.height == pytest.approx((2 * 42 + 2) / (2 * 18 + 2))


def test_text_in_the_report_stays_text():
    results = json.loads((sample_files.ROOT / "docs" / "results.json").read_text("utf-8"))
    results["rows"][0] |= {"notes": ["<i>noted"], "test_set": "<script>"}
    write_report("report.html", results, "figures", [])
    page = Path("report.html").read_text()
    assert "&lt;i&gt;noted" in page and "of &lt;script&gt;</td>" in page and "<script>" not in page


def test_the_benchmark_gives_each_form_its_own_worker(monkeypatch):
    @contextlib.contextmanager
    def worker():
        """Says which implementation it was set up with, in place of its memory."""
        jobs = []
        yield lambda *job: jobs.append(job) or jobs[0][1].request.hparams.get("implementation")

    monkeypatch.setattr(timings, "worker", worker)
    found = timings.plain_and_tuned(timings.Stopwatch(Request(), jit=False, repeats=1))
    assert [found[form]["peak_gigabytes"] for form in ("plain", "tuned")] == ["plain", None]


def test_a_workers_peak_memory_is_its_own_and_not_its_parents():
    program = (
        "from experiments.speed.memory import peak_gigabytes as peak; "
        "before = peak(); held = b'x' * 200_000_000; del held; print(before, peak())"
    )
    before, after = map(float, finish(python("-c", program, cold=True))[0].split())
    assert before < 0.1 < peak_gigabytes()
    assert after - before == pytest.approx(0.2, abs=0.01)


def test_the_benchmark_measures_both_forms_and_both_svms(run, monkeypatch):
    monkeypatch.setattr(timings.multiprocessing, "get_context", lambda _: FORKING)
    monkeypatch.setattr("experiments.families.framed.speed._IMAGES", 16)
    flags = ["--preset=tiny", "--repeats=1", "--train_size=200", "--test_size=100", "--run_steps=3"]
    flags += [
        "--parts=step,run,svm,classes,loading,search",
        "--classes=20",
        "--files=3",
        "--rows=4",
    ]
    command("benchmark", *flags, "--output=speed.json")
    results = json.loads(Path("speed.json").read_text())
    # Two convolutions, five routing products and the decoder, for 32 images.
    products = 2 * 1024 * 81 * 16 + 3 * (148 * 144 * 16 + 5 * 128 * 8 * 256 + 256 * 2112)
    assert results["step"]["step_gigaflops"] == pytest.approx(2 * 32 * products / 1e9)
    assert results["search"].keys() == {"9 views", "the frame alone"}
    assert list(results["loading"]) == ["3 files", "30 files", "4 rows", "40 rows"]
    assert results["classes"]["accuracy"] > 0.9
    assert 0.1 < results["run"]["peak_gigabytes"] < 10
    assert results["svm"]["ours"]["accuracy"] == pytest.approx(
        results["svm"]["SVC"]["accuracy"], abs=0.03
    )


def test_the_benchmark_times_the_families_and_the_transformer_by_size(monkeypatch):
    monkeypatch.setattr(timings.multiprocessing, "get_context", lambda _: FORKING)
    monkeypatch.setattr(timings, "FAMILIES", [family_of("ConvNet")])
    monkeypatch.setattr("experiments.families.transformer._TIMED_SIDES", (224,))
    command("benchmark", "--parts=families,transformer", "--repeats=1", "--output=speed.json")
    results = json.loads(Path("speed.json").read_text())
    # Two convolutions that leave 7×7×64, the hidden layer and the logits.
    weights = 26 * 128 + (25 * 128 + 1) * 64 + (49 * 64 + 1) * 512 + 513 * 10
    assert results["families"]["cnn, small"]["weights"] == weights
    small = capsules.TransformerCaps()
    small.build((None, 8, 8, 3))
    assert results["transformer"]["224: weights"] == small.count_params()
    assert 0.1 < results["transformer"]["224: peak_gigabytes"] < 4


def test_the_benchmark_times_each_installed_backend_in_both_forms(monkeypatch, capsys):
    def time_step(backend, settings, batch_size, repeats):
        assert (settings["conv_channels"], batch_size) == (16, 32)
        return {
            "step_seconds": len(backend) + (settings["implementation"] == "plain"),
            "version": 1,
        }

    monkeypatch.setattr(backends, "is_installed", lambda name: name != "torch")
    monkeypatch.setattr(backends, "time_step", time_step)
    command("benchmark", "--parts=backends", "--preset=tiny", "--output=speed.json")
    assert json.loads(Path("speed.json").read_text())["backends"] == {
        "tensorflow": {"step_seconds": 10, "plain_step_seconds": 11, "version": 1},
        "jax": {"step_seconds": 3, "plain_step_seconds": 4, "version": 1},
    }
    assert "torch was not measured" in capsys.readouterr().err
