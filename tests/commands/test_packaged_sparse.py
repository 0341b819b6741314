"""The packaged model of the paper's method: choosing it, using it and packing one."""

import csv
import json
from pathlib import Path

import keras
import numpy as np
import pytest

import capsules
import data
from capsules.pretrained import MODEL_FILES
from experiments import encode
from experiments.runs.run import Run
from tests import sample_files
from tests.running import command, contents_of, refusal, saved_arrays
from tools import pack_pretrained

SPARSE, SAMPLE = "--pretrained=sparse", "--dataset=mnist_sample"
DIGITS = data.load("mnist_sample").test


@pytest.mark.parametrize(
    ("flag", "chosen"),
    [
        ("--pretrained", True),
        ("--pretrained=true", True),
        ("--pretrained=false", False),
        ("--nopretrained", False),
        ("--pretrained=sparse", "sparse"),
    ],
)
def test_the_flag_is_a_switch_or_a_name(flag, chosen):
    assert encode.COMMAND.parse([flag]).pretrained == chosen


def test_an_unknown_name_is_refused_with_the_choices():
    assert "framed or sparse" in refusal("encode", "--pretrained=dense", SAMPLE)
    assert "--pretrained" in refusal("encode", "--pretrained=", SAMPLE)
    with pytest.raises(ValueError, match=r"framed.*sparse"):
        capsules.load_pretrained("dense")


def test_it_is_a_whole_run_of_the_paper_s_method_within_12_megabytes():
    stored = MODEL_FILES["sparse"]
    assert sum(path.stat().st_size for path in stored.parent.glob(f"{stored.stem}.*")) <= 12e6
    run = Run.packaged("sparse")
    assert (run.config.preset, run.progress.step) == ("long", run.config.max_steps)
    assert (run.config.preprocessing.shift, run.config.preprocessing.jitter) == (6, False)
    ours, upstream = vars(run.model.hparams), vars(capsules.SparseCaps().hparams)
    widths = {"conv_channels", "num_prime_capsules", "num_latent_capsules"}
    band = {"target_min_freq", "target_max_freq"}  # It follows from the number of capsules.
    schedule = {"learning_rate", "decay_rate", "decay_steps"}
    assert {name for name in ours if ours[name] != upstream[name]} == widths | band | schedule
    assert run.config.recipe.hparams.items() <= ours.items()


def test_encode_gives_the_library_s_codes_at_both_sizes_of_digit():
    digits = DIGITS.read(slice(5))
    np.save("digits.npy", digits)
    command("encode", SPARSE, "--dataset=digits.npy")
    model, written = capsules.load_pretrained("sparse"), np.load("codes.npz")["latent"]
    assert written.shape == (5, 10, 16)
    for images in (digits, np.pad(digits, [(0, 0), (6, 6), (6, 6), (0, 0)])):
        np.testing.assert_allclose(model.encode(images), written, atol=1e-5)


def test_it_leads_the_untrained_encoder():
    flags = ["--protocol=mnist", "--features=latent,untrained", "--train_size=1000"]
    command("svm_eval", SPARSE, SAMPLE, *flags, "--test_size=1000", "--output=rows.json")
    trained, untrained = json.loads(Path("rows.json").read_text())
    assert trained["interval"][0] > untrained["interval"][1]


def test_it_draws_the_whole_test_set_closer_than_the_published_error():
    digits = sample_files.read_mnist(sample_files.shared("mnist"), "t10k")[0] / 255
    padded = np.pad(digits, [(0, 0), (6, 6), (6, 6)])[..., None]
    outputs = capsules.load_pretrained("sparse").activations(padded, ["reconstruction"])
    assert np.square(outputs["reconstruction"] - padded).sum() / len(digits) < 7.75


def test_it_has_the_paper_s_figures_and_a_folder_of_its_own():
    command("visualize", SPARSE, SAMPLE, "--examples=20")
    drawn = {path.stem for path in Path("runs/pretrained-sparse/figures").glob("*.png")}
    assert drawn >= {"reconstructions", "each_capsule", "ranked_support", "lifetime_sparsity"}
    assert not Path("runs/pretrained").exists()


def test_its_page_is_not_the_other_model_s(capsys):
    np.save("digits.npy", DIGITS.read(slice(40)))
    flags = "--dataset=digits.npy", "--output=page.html"
    command("explore", SPARSE, *flags)
    assert f"predict {SPARSE} " in capsys.readouterr().out
    assert len(contents_of("page.html")["names"]) == 40
    assert "page.html" in refusal("explore", "--pretrained", *flags)


def test_its_classifier_needs_labels_and_remembers_that_they_were_on_ink():
    def named(name, *flags):
        command("predict", SPARSE, f"--dataset={name}.npy", f"--output={name}.csv", *flags)
        with open(f"{name}.csv", encoding="utf-8-sig") as table:
            return [int(row["class"]) for row in csv.DictReader(table)]

    np.savez("labelled.npz", images=1 - DIGITS.read(slice(200)), labels=DIGITS.labels[:200])
    np.save("light.npy", others := DIGITS.read(slice(200, 300)))
    np.save("ink.npy", 1 - others)
    assert "--labels" in refusal("predict", SPARSE, "--dataset=light.npy")
    command("predict", SPARSE, "--dataset=labelled.npz", "--invert")
    classes = named("ink")
    assert classes == named("light", "--noinvert")
    assert np.mean(classes == DIGITS.labels[200:300]) > 0.7


def test_packing_rounds_the_large_weights_to_half_precision_and_keeps_the_history(run):
    trained = Run.open(str(run))
    pack_pretrained.pack(trained, Path("packed"), "sparse", half=True)
    packed = keras.models.load_model("packed/sparse.keras")
    stored = saved_arrays("packed/sparse.keras").values()
    assert {(each.size >= 10_000, each.itemsize == 2) for each in stored} == {
        (True, True),
        (False, False),
    }
    for ours, exact in zip(packed.get_weights(), trained.model.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, np.float16(exact) if exact.size >= 10_000 else exact)
    logged = trained.curves()["win_frequency/capsule_03"]
    kept = np.load("packed/sparse.npz")["win_frequency/capsule_03"]
    np.testing.assert_allclose(kept, list(logged.items()))
