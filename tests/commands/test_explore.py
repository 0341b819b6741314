"""What `explore` trains, finds and writes. test_page.py drives the page itself."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from experiments.exploring import contents, duplicates, structure
from experiments.families.family import Preset
from experiments.families.views import Views
from tests import sample_files as write
from tests.running import command, contents_of, refusal

IMAGES, LABELS = write.digits(150, classes=5)


def named(page, indices):
    return {page["names"][index] for index in indices}


def test_planted_duplicates_and_outliers_are_found(run):
    folder = write.write_image_folder(Path("digits"), IMAGES)
    shutil.copy(folder / "0000.png", folder / "copy.png")
    shutil.copy(folder / "0000.png", folder / "copy of copy.png")
    Image.fromarray(IMAGES[2]).save(folder / "recompressed.jpg", quality=60)
    Image.fromarray(IMAGES[3]).resize((84, 84)).resize((28, 28)).save(folder / "resampled.png")
    ImageEnhance.Brightness(Image.fromarray(IMAGES[4])).enhance(0.8).save(folder / "dimmed.png")
    strangers = {"blank": 0 * IMAGES[0], "noise": write.noise(28, 28), "inverse": 255 - IMAGES[9]}
    for name, image in strangers.items():
        Image.fromarray(image).save(folder / f"{name}.png")
    command("explore", f"--run_dir={run}", "--dataset=digits")
    page = contents_of("page.html")
    assert sorted((named(page, group) for group in page["duplicates"]), key=min) == [
        {"0000.png", "copy.png", "copy of copy.png"},
        {"0002.png", "recompressed.jpg"},
        {"0003.png", "resampled.png"},
        {"0004.png", "dimmed.png"},
    ]
    assert named(page, page["outliers"]["exposure"][:3]) == {f"{name}.png" for name in strangers}
    assert named(page, page["outliers"]["content"][:3]) >= {"noise.png", "inverse.png"}

    command("encode", "--dataset=digits")
    stored = np.load("codes.npz")
    codes = stored["latent"].reshape(len(page["names"]), -1)
    distances = np.linalg.norm(codes[:, None] - codes, axis=2)
    listed = np.take_along_axis(distances, np.array(page["neighbours"]), axis=1)
    np.testing.assert_allclose(listed, np.sort(distances, axis=1)[:, 1:13], atol=1e-3)
    for capsule, owned in enumerate(page["owned"]):
        assert sorted(owned) == list(np.flatnonzero(stored["mask"].argmax(axis=1) == capsule))


def test_more_copies_than_neighbours_are_one_group():
    generator = np.random.default_rng(0)
    pictures, codes = write.noise(80, 32, 32, 1), generator.normal(size=(80, 8))
    pictures[:30], codes[:30] = pictures[0], codes[0]
    pictures[30:32], pictures[32] = 77, 230  # Two like blanks, and another.
    groups = duplicates.groups_of(pictures, structure.neighbours_of(codes))
    assert sorted(groups) == [list(range(30)), [30, 31]]


def test_a_cropped_or_turned_copy_is_found_if_its_code_is_near():
    pictures = [Image.fromarray(coarse).resize((96, 96)) for coarse in write.noise(40, 6, 6, 3)]
    pictures[1] = pictures[0].crop((2, 7, 90, 95)).resize((96, 96))
    pictures[3] = pictures[2].rotate(90)
    codes = np.random.default_rng(0).normal(size=(40, 8))
    codes[1:6:2] = codes[0:6:2] + 0.1  # The third pair is near in its codes alone.
    groups = duplicates.groups_of(np.stack(pictures), structure.neighbours_of(codes))
    assert sorted(groups) == [[0, 1], [2, 3]]


def test_the_map_and_the_clusters_keep_the_digits_apart():
    write.write_image_folder(Path("digits"), IMAGES, LABELS)
    command("explore", "--pretrained", "--dataset=digits")
    page = contents_of("page.html")
    places, given, clusters = (np.array(page[name]) for name in ("places", "given", "clusters"))
    nearest = np.linalg.norm(places[:, None] - places, axis=2).argsort(axis=1)[:, 1]
    assert np.mean(given[nearest] == given) > 0.95
    purest = [np.bincount(given[clusters == each].astype(int)).max() for each in set(clusters)]
    assert sum(purest) > 0.9 * 150
    assert str(Path.cwd()) not in Path("page.html").read_text("utf-8")


def test_a_large_set_is_sampled_within_the_budget_and_loses_no_label(run, monkeypatch, capsys):
    write.write_image_folder(Path("noise"), write.noise(60, 96, 96, 3), np.arange(60) % 2)
    flags = (f"--run_dir={run}", "--dataset=noise", "--max_images=40")
    command("explore", *flags)
    assert "a random 40 of the 60 images" in capsys.readouterr().err
    assert "A random sample of 40 of the 60" in Path("page.html").read_text("utf-8")
    page = contents_of("page.html")
    assert len({*page["names"], *(name for name, _ in page["unshown"])}) == 60
    assert len(page["names"]) == 40 and set(page["given"]) == {"0", "1"}

    budget = Path("page.html").stat().st_size - len("".join(page["thumbnails"]["sheets"])) + 40_000
    monkeypatch.setattr(contents, "PAGE_BYTES", budget)
    monkeypatch.setattr(contents, "_LEAST_FOR_THUMBNAILS", 0)
    command("explore", *flags)
    assert Path("page.html").stat().st_size <= budget
    assert contents_of("page.html")["thumbnails"]["side"] < page["thumbnails"]["side"] == 96


@pytest.mark.usefixtures("cached_resnet", "no_tensorboard_pictures")
def test_a_folder_gets_a_views_run_once(monkeypatch, capsys):
    brief = Preset({"side": 32, "num_prime_atoms": 8}, 4, max_steps=2, save_step=2, spans_run=True)
    monkeypatch.setitem(Views.modes["views"].presets, "resnet", brief)
    write.write_image_folder(Path("photos"), IMAGES[:10])
    command("explore", "--dataset=photos")
    assert "Trained runs/views-resnet-photos-seed0 " in capsys.readouterr().out
    Image.fromarray(IMAGES[10]).save("photos/new.png")
    Path("photos/labels.csv").write_text("file,class\n0000.png,a\nnew.png,b\n")
    command("explore", "--dataset=photos")
    page = contents_of("page.html")
    assert "Trained" not in capsys.readouterr().out and page["decoder"] is None
    assert page["given"] == ["a", *[""] * 9, "b"] and len(page["owned"]) == 16

    # Other images under the same name get a run of their own, and leave the page alone.
    write.write_image_folder(Path("elsewhere/photos"), IMAGES[20:24])
    assert "page.html holds" in refusal("explore", "--dataset=elsewhere/photos")
    command("explore", "--dataset=elsewhere/photos", "--orientation=any", "--output=other.html")
    config = json.loads(Path("runs/views-resnet-photos-seed0-2/config.json").read_text())
    assert config["hparams"]["orientation"] == "any"


def test_what_cannot_be_shown_is_refused(run):
    write.write_image_folder(Path("few"), IMAGES[:3])
    assert "--dataset" in refusal("explore")
    assert "give --dataset" in refusal("explore", "--run_dir=nowhere")
    assert "has 3" in refusal("explore", f"--run_dir={run}", "--dataset=few")
    assert "--orientation" in refusal("explore", f"--run_dir={run}", "--orientation=any")
    assert ".html" in refusal("explore", "--dataset=few", "--output=page.csv")
