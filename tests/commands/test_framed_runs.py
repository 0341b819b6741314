"""The framed preset and the packaged model, through the real commands."""

import dataclasses
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import capsules
import data
from experiments.families.framed import figures
from experiments.runs.run import Run
from experiments.scoring.classifiers import Classifier
from tests.running import command, refusal
from tools import pack_pretrained

SAMPLE = "--dataset=mnist_sample"


def scores(*flags):
    command("svm_eval", *flags, "--output=rows.json")
    return {row["features"]: row["accuracy"] for row in json.loads(Path("rows.json").read_text())}


def write_scans(digits, labels):
    """Dark blue digits, enlarged and off centre, on cream paper, as JPEG files."""
    rng = np.random.default_rng(0)
    for index, (digit, label) in enumerate(zip(digits, labels, strict=True)):
        page = Image.new("RGB", (64, 56), (240, 235, 215))
        ink = Image.fromarray(np.uint8(255 * digit[..., 0])).resize((44, 44))
        page.paste((10, 10, 60), tuple(rng.integers(0, 12, 2).tolist()), ink)
        Path(f"scans/{label}").mkdir(parents=True, exist_ok=True)
        page.save(f"scans/{label}/{index}.jpg")


@pytest.fixture
def scans():
    split = data.load("mnist_sample").train.take(slice(240))
    write_scans(split.read(slice(None)), split.labels)
    return "--dataset=scans"


def test_a_framed_run_on_own_images_draws_and_packs(scans, no_tensorboard_pictures):
    flags = ["--preset=framed", scans, "--batch_size=8"]
    flags += ["--hparams_override=conv_channels=4,num_latent_atoms=4,search_views=3,routing=1"]
    command("train", *flags, "--max_steps=4", "--run_dir=run")
    command("visualize", "--examples=10")
    assert Path("run/figures/pose_search.png").exists()
    command("encode")
    pack_pretrained.pack(Run.open("run"), Path("packed"))
    assert len(np.load("packed/digits.npy")) == 192
    assert keras.models.load_model("packed/digits.keras").intake == Run.open("run").config.intake
    with pytest.raises(FileExistsError):
        pack_pretrained.pack(Run.open("run"), Path("packed"))
    stored = np.load("codes.npz")
    image = np.float32(Image.open(Path("scans", stored["filenames"][0])))[None] / 255
    packed = keras.models.load_model("packed/digits.keras").encode(image, return_pose=True)
    for name, from_packed in zip(("latent", "pose"), packed, strict=True):
        np.testing.assert_allclose(from_packed, stored[name][:1], atol=1e-3)


def test_the_packaged_model_reads_scans(scans):
    assert scores("--pretrained", scans)["latent"] > 0.85


def test_the_packaged_model_and_its_controls_are_scored_and_drawn():
    features = "--features=latent,framed_pixels,framed_edges,pixels"
    sizes = ["--train_size=400", "--test_size=150"]
    found = scores("--pretrained", SAMPLE, "--protocol=strict", features, *sizes)
    assert found.pop("pixels") < 0.3 and min(found.values()) > 0.8

    command("visualize", "--pretrained", SAMPLE, "--examples=20")
    measures = json.loads(Path("runs/pretrained/figures/equivariance.json").read_text())
    errors = measures["sparse"]["median_pose_error"]
    assert errors["search"]["degrees"] < errors["no estimate"]["degrees"] / 2


def test_encode_gives_the_library_s_codes_and_poses():
    digits = data.load("mnist_sample").test.read(slice(5))
    np.save("digits.npy", digits)
    command("encode", "--pretrained", "--dataset=digits.npy")
    codes, found = capsules.load_pretrained().encode(digits, return_pose=True)
    stored = np.load("codes.npz")
    np.testing.assert_allclose(stored["latent"], codes, atol=1e-3)
    np.testing.assert_allclose(stored["pose"], found, atol=0.02)


def test_poses_give_back_the_transform_that_was_applied():
    # Two poses of one blob that differ by the warp, which is written as in data/affine.py.
    truth = data.AffineTransforms(*np.array([[15.0], [0.1], [1.2], [0.9], [2], [-3]]))
    cos, sin = np.cos(np.radians(15)), np.sin(np.radians(15))
    linear = np.diag([1.2, 0.9]) @ [[1, 0.1], [0, 1]] @ [[cos, -sin], [sin, cos]]
    before = np.array([[18.0, 22, 0, 20, 10, 0]])
    moved = linear @ np.diag([20, 10])
    angle = np.arctan2(-moved[0, 1], moved[1, 1])
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    (height, _), (lean, width) = turn @ moved
    centre = linear @ (before[0, :2] - 19.5) + 19.5 + [2, -3]
    after = np.array([[*centre, np.degrees(angle), height, width, lean / height]])
    expected = np.hstack(dataclasses.astuple(truth))
    np.testing.assert_allclose(figures.transforms_between(before, after, 19.5)[0], expected)


def test_clusters_follow_shapes_and_use_labels_only_as_names():
    rng = np.random.default_rng(0)
    rings, angles = np.arange(900) % 3, rng.uniform(0, 2 * np.pi, 900)
    points = (2 + 2 * rings)[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    points += rng.normal(0, 0.05, points.shape)
    names = np.array([2, 0, 1])[rings]
    mostly_wrong = np.where(rng.random(900) < 0.7, rng.integers(0, 3, 900), names)
    score = Classifier("clusters").fit(points[:800], mostly_wrong[:800], 3)
    np.testing.assert_array_equal(score(points[800:]).argmax(axis=1), names[800:])


def test_contradictions_are_refused(run):
    assert "--run_dir" in refusal("encode", "--pretrained", f"--run_dir={run}")
    assert "no --preset=framed" in refusal("train", "--mode=cnn", "--preset=framed")
    assert "'loss_type'" in refusal(
        "train", "--preset=framed", "--hparams_override=loss_type=softmax"
    )
    assert "--preset=framed" in refusal("svm_eval", "--features=framed_pixels")
    with pytest.raises(SystemExit, match="--name=framed needs a sparse FramedCaps"):
        pack_pretrained.pack(Run.open(None), Path("packed"))
