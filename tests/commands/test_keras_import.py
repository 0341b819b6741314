"""A model that was trained in Python becomes a run."""

import json
import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import capsules
import data
from tests import sample_files
from tests.running import command, refusal

SIZES = {"conv_channels": 4, "num_prime_capsules": 2, "decoder_units": (8,), "routing": 2}


def test_a_model_from_python_is_encoded_scored_and_drawn():
    source = data.load("mnist_sample")
    padded = data.Preprocessing.for_source(source).apply(source.test).read(slice(64))
    model = capsules.SparseCaps(**SIZES, boost_step=2)
    model.fit(padded, batch_size=16, verbose=0)
    model.save("mine.keras")
    command("import_checkpoint", "--checkpoint=mine.keras")

    digits = "--dataset=mnist_sample"
    command("encode", digits, "--split=test")
    written, own = np.load("codes.npz"), model.activations(padded, ["latent", "mask"])
    for name, value in own.items():
        np.testing.assert_allclose(written[name][:64], value, atol=1e-6)
    command("svm_eval", digits, "--train_size=100", "--test_size=50", "--output=rows.json")
    rows = json.loads(Path("rows.json").read_text())
    assert [(r["protocol"], r["mode"], r["step"]) for r in rows] == [
        ("mnist", "sparse", 4),
        ("paper", "sparse", 4),
    ]
    command("visualize", digits, "--examples=20", "--output=figures")
    assert Path("figures/reconstructions.png").exists()


def run_example(monkeypatch, dataset):
    flags = [
        f"--dataset={dataset}",
        "--steps=1",
        "--batch_size=2",
        f"--settings={json.dumps(SIZES)}",
    ]
    monkeypatch.setattr(sys, "argv", ["example", *flags])
    runpy.run_path(str(sample_files.ROOT / "examples" / "train_on_any_backend.py"))


def test_the_examples_model_keeps_its_preprocessing(monkeypatch):
    for index, image in enumerate(sample_files.digits(10)[0]):
        (folder := Path("mixed", "test" if index % 2 else "train")).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).resize((18 + index, 24)).save(folder / f"{index}.png")
    run_example(monkeypatch, "mixed")
    command("import_checkpoint", "--checkpoint=trained/model.keras")
    command("encode", "--dataset=mixed", "--split=test")
    np.testing.assert_allclose(
        np.load("codes.npz")["latent"], np.load("trained/codes.npy"), atol=1e-4
    )


def test_transparent_pictures_keep_the_ground_of_training(monkeypatch):
    """Black icons are laid on white, and so are grey ones then, which alone would lie on black."""
    alpha = np.where(sample_files.digits(6)[0] > 127, 255, 0).astype(np.uint8)[..., None]
    for name, ink in (("black", 0), ("grey", 128)):
        icons = np.concatenate([np.full_like(alpha, ink)] * 3 + [alpha], axis=3)
        Path(name).mkdir()
        for index, icon in enumerate(icons):
            Image.fromarray(icon).save(f"{name}/{index}.png")
    run_example(monkeypatch, "black")
    command("import_checkpoint", "--checkpoint=trained/model.keras")

    on_white = np.where(alpha, 128, 255).astype(np.uint8)
    expected = keras.models.load_model("trained/model.keras").encode(on_white)
    for path in ("trained/model.keras", "runs/imported/model.keras"):
        np.testing.assert_allclose(keras.models.load_model(path).encode(icons), expected, atol=1e-6)
    command("encode", "--dataset=grey")
    np.testing.assert_allclose(np.load("codes.npz")["latent"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "mode"),
    [
        ({"mask_type": "none"}, "dense"),
        ({"unsupervised": False}, "supcaps"),
        ({"mask_type": "label"}, "sparse"),
        ({"dtype": "mixed_float16"}, "sparse"),
    ],
)
def test_the_mode_and_the_step_are_read_from_the_file(settings, mode, capsys):
    model = built(**settings)
    model.compile()
    model.optimizer.build(model.trainable_weights)
    model.optimizer.iterations.assign(7)
    model.save("mine.keras")
    command("import_checkpoint", "--checkpoint=mine.keras")
    said = capsys.readouterr()
    assert f"step 7 of a model ({mode})" in said.out and "no intake" in said.err


def test_a_file_of_the_first_format_is_imported():
    (path, *_) = sorted(Path(__file__).parents[1].glob("released_runs/format-1/*/model.keras"))
    command("import_checkpoint", f"--checkpoint={path}")
    ours, theirs = map(keras.models.load_model, ("runs/imported/model.keras", path))
    images = np.random.default_rng(0).random((2, *theirs.image_shape))
    np.testing.assert_array_equal(ours.encode(images), theirs.encode(images))


def not_ours(path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save(path)


def built(**settings):
    model = capsules.SparseCaps(**SIZES | settings)
    model.build((None, 20, 20, 1))
    return model


def diverged(path):
    model = built()
    model.set_weights([np.full_like(w, np.nan) if w.ndim == 4 else w for w in model.get_weights()])
    model.save(path)


def cut_off(path):
    built().save(path)
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.filterwarnings("ignore:You are saving a model that has not yet been built")
@pytest.mark.parametrize(
    ("write", "flags", "cause"),
    [
        (lambda path: None, [], "no file"),
        (not_ours, [], "holds a Sequential"),
        (lambda path: capsules.SparseCaps().save(path), [], "has no weights"),
        (diverged, [], "not finite"),
        (cut_off, [], "cut off"),
        (lambda path: built().save(path), ["--mode=dense"], "knows its own settings"),
    ],
)
def test_a_file_that_makes_no_run_is_refused(write, flags, cause):
    write(Path("mine.keras"))
    assert cause in refusal("import_checkpoint", "--checkpoint=mine.keras", *flags)
    assert not Path("runs").exists()
