"""From each kind of file to a trained model to codes, and models on their way in and out."""

import json
import shutil
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import sample_files as write
from tests.processes import finish, python
from tests.running import command, refusal, snapshot

IMAGES, LABELS = write.digits(20, classes=2)
BOTH = np.concatenate([IMAGES, IMAGES[:6]])
SPLITS = {"train": (IMAGES, LABELS), "test": (IMAGES[:6], LABELS[:6])}
BRIEF = ("--preset=tiny", "--max_steps=2", "--batch_size=4", "--run_dir=run")
# Routing is beside the point here, and slow to trace.
ONE_PASS = "--hparams_override=routing=1"


def train_and_encode(*flags):
    command("train", *BRIEF, ONE_PASS, *flags)
    command("encode")
    return np.load("codes.npz"), keras.models.load_model("run/model.keras", compile=False)


def npy(path):
    np.save(path, IMAGES[:, None] / 255)
    return path


@pytest.mark.parametrize(
    ("make", "images", "labels"),
    [
        (lambda: write.write_image_folder(Path("flat"), IMAGES), IMAGES, None),
        (lambda: npy(Path("x.npy")), IMAGES, None),
        (lambda: write.write_npz(Path("x.npz"), IMAGES, LABELS), IMAGES, LABELS),
        (lambda: write.write_csv(Path("x.csv"), IMAGES, LABELS), IMAGES, LABELS),
        (
            lambda: write.write_idx_folder(Path("idx"), **SPLITS),
            BOTH,
            np.append(LABELS, LABELS[:6]),
        ),
        (lambda: write.write_tfrecords(Path("x.tfrecords"), IMAGES, LABELS), IMAGES, LABELS),
    ],
    ids=["folder", "npy", "npz", "csv", "idx", "tfrecords"],
)
def test_files_become_codes_in_order(make, images, labels, no_tensorboard_pictures):
    codes, model = train_and_encode(f"--dataset={make()}", "--shift=3")
    outputs = model(images)
    for name in ("latent", "mask", "support"):
        np.testing.assert_allclose(codes[name], outputs[name], atol=1e-5)
    np.testing.assert_equal(codes.get("labels"), labels)


@pytest.mark.parametrize(
    ("name", "stored", "seen"),
    [
        ("fashion_mnist", (28, 28, 1), (28, 28, 1)),
        ("kmnist", (28, 28, 1), (28, 28, 1)),
        ("emnist/digits", (28, 28, 1), (28, 28, 1)),
        ("cifar10", (32, 32, 3), (24, 24, 3)),
        ("smallnorb", (96, 96, 2), (32, 32, 2)),
    ],
)
def test_named_sets_become_codes(name, stored, seen, no_tensorboard_pictures):
    images = write.noise(6, *stored)
    write.write_tfds(Path("sets"), name, train=(images, LABELS[:6]), test=(images[:2], LABELS[:2]))
    codes, model = train_and_encode(f"--dataset={name}", "--data_dir=sets")
    assert model.image_shape == seen and list(codes["split"]) == ["train"] * 6 + ["test"] * 2
    # The test images are among the training images, and encoding does not jitter.
    distances = np.abs(codes["latent"][6:, None] - codes["latent"][:6]).max(axis=(2, 3))
    assert list((distances < 1e-6).sum(axis=1)) == [1, 1]


def test_two_digits_are_scored_by_the_two_longest_capsules():
    command("train", *BRIEF, ONE_PASS, "--mode=supcaps", "--dataset=multimnist_sample")
    command("encode", "--split=test")
    command("svm_eval", "--train_size=100", "--output=rows.json")
    codes = np.load("codes.npz")
    longest = np.argsort(np.linalg.norm(codes["latent"], axis=2))[:, -2:]
    expected = np.mean((np.sort(longest) == np.sort(codes["labels"])).all(axis=1))
    assert json.loads(Path("rows.json").read_text())[1]["accuracy"] == expected > 0


def test_a_folder_of_ink_on_paper(capsys, no_tensorboard_pictures):
    for split, (images, labels) in SPLITS.items():
        write.write_image_folder(
            Path("mes écrits", split), 255 - images, np.array(["a b", "é"])[labels]
        )
    flags = ["--dataset=mes écrits", "--image_size=20x24"]
    assert "needs labels" in refusal("train", *BRIEF, "--mode=cnn", "--dataset=mes écrits/test/é")
    command("train", *BRIEF, *flags, "--mode=cnn", "--run_dir=plain")
    assert "--invert" in capsys.readouterr().err
    codes, model = train_and_encode(*flags, "--invert")
    paths = sorted(str(p.relative_to("mes écrits")) for p in Path("mes écrits").rglob("*.png"))
    assert list(codes["filenames"]) == paths and model.image_shape == (20, 24, 1)
    assert list(codes["class_names"][codes["labels"]]) == [path.split("/")[1] for path in paths]

    write.write_npz(Path("light.npz"), IMAGES[:1])
    command("encode", "--dataset=light.npz", "--noinvert", "--output=light")
    np.testing.assert_allclose(np.load("light")["latent"][0], codes["latent"][0], atol=1e-5)
    assert "no labels" in refusal("svm_eval", "--dataset=light.npz")
    assert "left alone" in refusal("encode", "--dataset=light.npz", "--output=light.npz")
    assert "--split=test" in refusal("encode", "--dataset=light.npz", "--split=test")


def test_digits_are_padded_and_the_export_needs_only_tensorflow(run):
    padded = np.pad(IMAGES, [(0,), (6,), (6,)])
    expected = keras.models.load_model(run / "model.keras").activations(
        padded, ["latent", "coupling"]
    )
    for images in (IMAGES, padded):
        command("encode", f"--dataset={write.write_npz(Path('x.npz'), images)}", "--couplings")
        for name, value in expected.items():
            np.testing.assert_allclose(np.load("codes.npz")[name], value, atol=1e-5)

    assert "left alone" in refusal("export", f"--output={run}")
    command("export", "--output=encoder")
    script = """
import sys, numpy as np, tensorflow as tf
encoder = tf.saved_model.load("encoder")
images = np.float32(np.load("x.npz")["images"][..., None] / 255)
signature = encoder.signatures["serving_default"]
first, rest = encoder(images[:1]), signature(images=images[1:])
np.save("out.npy", np.vstack([first["latent"], rest["latent"]]))
assert "capsules" not in sys.modules
"""
    finish(python("-c", script, cold=True))
    np.testing.assert_allclose(np.load("out.npy"), expected["latent"], atol=1e-5)


def test_upstreams_checkpoint_gives_upstreams_outputs():
    with tarfile.open(write.shared("upstream-checkpoint.tar.gz")) as archive:
        archive.extractall("upstream", filter="data")
    command("import_checkpoint", "--checkpoint=upstream", "--run_dir=run")
    expected = np.load("upstream/expected.npz")
    command("encode", f"--dataset={write.write_npz(Path('x.npz'), expected['images'])}")
    ours = keras.models.load_model("run/model.keras")(expected["images"])
    for name, value in (
        ("latent", np.load("codes.npz")["latent"]),
        ("reconstruction", ours["reconstruction"]),
    ):
        assert np.abs(value - expected[name]).max() < 1e-4 * np.abs(expected[name]).max()
    command("svm_eval", "--train_size=100", "--test_size=50", "--output=rows.json")
    rows = json.loads(Path("rows.json").read_text())
    assert [(row["protocol"], row["step"]) for row in rows] == [("mnist", 1500), ("paper", 1500)]


def write_checkpoint(prefix, without=""):
    """A colour model for 18×18 images with same padding, and only the model's own variables."""
    shapes = {
        "conv1": [(9, 9, 3, 4), (4,)],
        "conv_capsule1": [(9, 9, 4, 16), (2, 8, 1, 1)],
        "capsule2": [(162, 8, 15), (5, 3)],
        "recons/recons_1": [(15, 6), (6,)],
        "recons/recons_2": [(6, 7), (7,)],
        "recons/recons_3": [(7, 972), (972,)],
    }
    rng = np.random.default_rng(0)
    values = {
        f"{scope}/{kind}": rng.normal(0, 0.1, shape).astype("float32")
        for scope, pair in shapes.items()
        for kind, shape in zip(("weights", "biases"), pair, strict=True)
        if scope != without
    }
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(values),
        shape_and_slices=[""] * len(values),
        tensors=list(values.values()),
    )
    return values


def test_sizes_padding_and_colour_order_come_from_the_tensors():
    write_checkpoint("train/model.ckpt-9", without="conv1")
    values = write_checkpoint("train/model.ckpt-10")
    command(
        "import_checkpoint", "--checkpoint=train", "--mode=dense", "--hparams_override=routing=2"
    )
    model = keras.models.load_model("runs/imported/model.keras")
    assert (model.image_shape, model.hparams.padding, model.hparams.routing) == (
        (18, 18, 3),
        "same",
        2,
    )
    x = np.ones(15)
    for number in (1, 2, 3):
        x = np.maximum(x, 0) @ values[f"recons/recons_{number}/weights"]
        x += values[f"recons/recons_{number}/biases"]
    expected = (1 / (1 + np.exp(-x))).reshape(3, 18, 18).transpose(1, 2, 0)
    np.testing.assert_allclose(model.decode(np.ones((1, 5, 3)))[0], expected, atol=1e-6)

    shutil.rmtree("runs/imported/checkpoints")  # As a run is passed on.
    before = snapshot(Path("runs"))
    assert "already holds" in refusal("import_checkpoint", "--checkpoint=train")
    assert "imported" in refusal("train", "--run_dir=runs/imported")
    assert snapshot(Path("runs")) == before


def test_bad_checkpoints_are_named():
    write_checkpoint("other", without="capsule2")
    write_checkpoint("cut")
    assert "capsule2/weights" in refusal("import_checkpoint", "--checkpoint=other")
    assert "no checkpoint" in refusal("import_checkpoint", "--checkpoint=missing")
    flag = "--hparams_override=num_latent_atoms=9"
    assert "with --mode" in refusal("import_checkpoint", "--checkpoint=cut.index")
    assert "it is 3" in refusal("import_checkpoint", "--checkpoint=cut.index", flag)
    Path("cut.data-00000-of-00001").write_bytes(b"short")
    assert "cut off" in refusal("import_checkpoint", "--checkpoint=cut")
    assert not Path("runs").exists()


def test_an_output_replaces_only_an_earlier_output(run):
    write.write_npz(Path("x.npz"), IMAGES, LABELS)
    tf.saved_model.save(tf.Module(), "mine")
    Path("notes.json").write_text('{"mine": 1}')
    before = snapshot(Path())
    for name, output in (
        *(("encode", path) for path in ("x.npz", "notes.json", run / "model.keras")),
        *(("svm_eval", path) for path in ("x.npz", "notes.json")),
        ("benchmark", "notes.json"),
        ("export", "mine"),
    ):
        assert "left alone" in refusal(name, f"--output={output}")
    assert snapshot(Path()) == before


def test_a_run_may_lie_among_its_images_and_outlive_their_move(monkeypatch, tmp_path):
    monkeypatch.chdir(write.write_image_folder(tmp_path / "photos", IMAGES, LABELS))
    command("train", *BRIEF, ONE_PASS, "--dataset=.", "--validate")
    command("visualize", "--output=figures", "--examples=10")
    for _ in range(2):
        command("encode")
        command("svm_eval", "--output=rows.json")
    assert list(np.load("codes.npz")["class_names"]) == ["0", "1"]
    assert len(np.load("codes.npz")["latent"]) == 20

    monkeypatch.chdir(tmp_path)
    Path("photos").rename("moved")
    assert "which is gone" in refusal("svm_eval", "--run_dir=moved/run")
    command("svm_eval", "--run_dir=moved/run", "--dataset=moved", "--output=rows.json")
    assert "validation" in json.loads(Path("rows.json").read_text())[0]["test_set"]
