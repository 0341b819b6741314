"""Sweeps, and the built-in studies that are made of them."""

import csv
import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from experiments.families.registry import family_for
from experiments.families.settings import all_hparams
from experiments.research import spreads, studies
from experiments.research.comparison import Comparison
from tests import sample_files
from tests.running import command, refusal

pytestmark = pytest.mark.usefixtures("no_tensorboard_pictures")
QUICK = ("--dataset=mnist_sample", "--max_steps=2", "--train_size=100", "--test_size=20")


def stored(path):
    return json.loads(Path(path).read_text())


def test_a_sweep_gives_means_and_spreads_and_resumes(monkeypatch, capsys):
    flags = [*QUICK, "--seeds=0,1", "--hparams_override=routing=2", "--batch_size=4"]
    command("study", "--vary=mask_gamma=3", *flags)
    folder = Path("runs/study-tiny-mask_gamma")
    done = stored(folder / "mask_gamma.json")
    measure, measured = Comparison._measure, []
    monkeypatch.setattr(Comparison, "_measure", lambda *a: measured.append(a[1]) or measure(*a))
    command("study", "--vary=mask_gamma=3,12", *flags)
    rows, out = stored(folder / "mask_gamma.json"), capsys.readouterr().out
    assert rows[:2] == done and [run.config.hparams["mask_gamma"] for run in measured] == [12, 12]
    names = ("mask_gamma", "seed", "routing", "batch_size", "validate", "prime_stride")
    assert [[row["run_settings"][name] for name in names] for row in rows] == [
        [gamma, seed, 2, 4, True, 3] for gamma in (3, 12) for seed in (0, 1)
    ]
    with open(folder / "mask_gamma.csv", newline="") as file:
        lines = list(csv.DictReader(file))
    for line, pair in zip(lines, (rows[:2], rows[2:]), strict=True):
        accuracies = [100 * row["accuracy"]["affine"] for row in pair]
        errors = [row["reconstruction_error"] for row in pair]
        for name, values in (("affine", accuracies), ("error", errors)):
            mean, spread = np.mean(values), np.std(values, ddof=1)
            written = float(line[f"{name}_mean"]), float(line[f"{name}_sd"])
            assert written == pytest.approx((mean, spread), abs=1e-4)
            assert f"{mean:.1f} ±{spread:.1f}" in out
    assert (folder / "mask_gamma.png").exists() and "digits), and generated affine MNIST" in out

    other = [flag for flag in flags if "routing" not in flag]
    assert "another --hparams_override" in refusal("study", "--vary=mask_gamma=3", *other)
    assert "past --max_steps=1" in refusal("study", "--vary=mask_gamma=3", *flags, "--max_steps=1")


def test_a_sweep_of_own_images_outlives_a_run_that_diverges(capsys):
    images, labels = sample_files.digits(100)
    np.savez("own.npz", images=images, labels=labels)
    flags = ["--dataset=own.npz", "--max_steps=4", "--novalidate", "--output=out", "--mode=cnn"]
    command("study", "--vary=learning_rate=1e30,0.001", *flags)
    lost, kept = stored("out/learning_rate.json")
    assert "Non-finite" in lost["diverged"] and list(kept["accuracy"]) == ["own"]
    assert not kept["run_settings"]["validate"] and "0 (1 diverged)" in capsys.readouterr().out


def test_the_plot_has_a_curve_for_each_value_of_the_other_setting():
    study = studies.sweep(["mode=sparse,dense", "routing=3,1"], {})
    shares = [(0.5, 0.7), (0.2, 0.2), (0.8, 0.9), (0.1, 0.3)]
    rows = [
        {"variant": variant.name, "seed": seed, "accuracy": {"own": share}, "trained_on": "$x$"}
        for variant, pair in zip(study.variants, shares, strict=True)
        for seed, share in enumerate(pair)
    ]
    (axes,) = spreads.figure(study, rows).axes
    curves = {bars.get_label(): bars.lines[0].get_xydata().tolist() for bars in axes.containers}
    assert curves == {"mode=sparse": [[1, 20], [3, 60]], "mode=dense": [[1, 20], [3, 85]]}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--vary=mask_gama=3,6"], "Did you mean mask_gamma?"),
        (["--vary=mask_gamma"], "one setting and its values"),
        (["--vary=mask_gamma=3,6,routing=2"], "Repeat the flag"),
        (["--vary=routing=2,1.5"], "routing=1.5: routing must be a whole number"),
        (["--vary=batch_size=8,0"], "batch_size must be"),
        (["--vary=invert=true,maybe"], "true, false"),
        (["--vary=image_size=28,4", "--pad=0"], "too small"),
        (["--vary=mode=sparse,cnn", "--vary=mask_gamma=3"], "mode=cnn, mask_gamma=3: "),
        (["--vary=features=masked", "--mode=cnn"], "no mask"),
        (["--vary=seed=0,1"], "--seeds"),
        (["--vary=routing=1", "--vary=routing=2"], "twice"),
        (["--vary=routing=1,2", "--hparams_override=routing=3"], "both varied and given"),
        (["--vary=max_steps=1,2"], "both varied and given"),
        (["--vary=routing=1,2", "--studies=em"], "Leave out --studies"),
        (["--vary=routing=1,2", "--labels=none"], "no labels"),
        (["--mode=dense"], "Use it with --vary"),
    ],
)
def test_a_wrong_sweep_is_refused_before_any_run_starts(flags, cause):
    assert cause in refusal("study", *QUICK, *flags)
    assert not list(Path().iterdir())


def test_lists_and_long_settings_name_folders_of_their_own():
    fixed = {"support_grouping": "upstream" * 40}
    short, long = (studies.sweep(["decoder_units=[8,16],[81,6],[8,16]"], f) for f in ({}, fixed))
    assert [(variant.folder, variant.hparams) for variant in short.variants] == [
        ("sparse-decoder_units_8x16", {"decoder_units": (8, 16)}),
        ("sparse-decoder_units_81x6", {"decoder_units": (81, 6)}),
    ]
    assert len({variant.folder for variant in long.variants if len(variant.folder) < 200}) == 2


def test_every_built_in_variant_is_a_valid_run_in_its_released_folder():
    family = family_for("sparse", "tiny")
    variants = [variant for study in studies.STUDIES.values() for variant in study.variants]
    for variant in variants:
        mode = family.modes[variant.flags.get("mode", "sparse")]
        usual = mode.hparams_under("tiny")
        known = all_hparams(family, usual)
        assert all(known[name] != value for name, value in variant.hparams.items())
        family.model_class(**usual | variant.hparams)
    assert {
        *("sparse", "dense-num_latent_layers_2", "sparse-target_min_freq_0.04-target_max_freq_0.1"),
        *("dense-routing_type_em", "sparse-num_latent_capsules_8-auto_band_false"),
    } < {variant.folder for variant in variants}
    assert (len(variants), len({variant.folder for variant in variants})) == (25, 18)


def test_a_built_in_study_measures_each_layer_on_the_test_digits(monkeypatch, capsys):
    (one_pass,) = studies.sweep(["routing=1"], {"mode": "dense", "num_latent_layers": 2}).variants
    variants = [one_pass, studies.STUDIES["em"].variants[-1]]
    depth = dataclasses.replace(studies.STUDIES["depth"], variants=variants)
    monkeypatch.setitem(studies.STUDIES, "depth", depth)
    command("study", "--studies=depth", *QUICK)
    uniform, em = stored("runs/study-tiny/depth.json")
    # One pass leaves the couplings uniform, and the tie goes to the first capsule.
    layers = [(layer["routing_entropy"], layer["dead_capsules"]) for layer in uniform["layers"]]
    assert layers == [(1, 15)] * 2 and em["layers"][0]["routing_entropy"] < 0.9
    assert (em["run_settings"]["validate"], em["run_settings"]["prime_stride"]) == (False, 2)
    assert "1.00, 1.00" in capsys.readouterr().out
