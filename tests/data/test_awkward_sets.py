"""Sixteen small sets as people have them, each with its right reading and no flag.

The other tests of this folder vary each kind.
"""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import data
from tests import sample_files as files
from tests.sample_files import write_tree

GREYS = files.noise(100, 20, 20)
GREYS[:, 0, 0] = GREYS[:, -1, -1] = 0
SHADES = GREYS[:6] / 255
BOTH = {"elm": 4, "oak": 4}


def pixels_of(path, **choices):
    return data.load(str(path), **choices).splits["all"].read(slice(None))


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        pytest.param(
            ["train/oak", "train/elm", "dev/oak", "dev/elm"],
            {"train": BOTH, "test": BOTH},
            id="splits by other names",
        ),
        pytest.param(
            ["bus", "car", "train", "test_tube"],
            {"all": {"bus": 4, "car": 4, "train": 4, "test_tube": 4}},
            id="classes named like splits",
        ),
        pytest.param(
            [f"{2 * f'seg_{role}/'}{tree}" for role in ("train", "test") for tree in BOTH],
            {"train": BOTH, "test": BOTH},
            id="doubled split folders",
        ),
        pytest.param(["oak", "elm", "unlabelled"], {"all": BOTH | {"": 4}}, id="partly labelled"),
        pytest.param(
            [".", "2024", "2025"], {"all": {"": 4, "2024": 4, "2025": 4}}, id="unsorted tree"
        ),
    ],
)
def test_trees(tmp_path, read, folders, expected):
    assert read(write_tree(tmp_path, *folders)) == expected


def test_labels_in_a_table(tmp_path):
    write_tree(tmp_path, "images")
    table = "filename,label\n0000.png,oak\n0001.png,elm\n0002.png,elm\n0003.png,oak\n"
    (tmp_path / "labels.csv").write_text(table)
    source = data.load(str(tmp_path))
    assert (source.class_names, source.splits["all"].labels.tolist()) == (tuple(BOTH), [1, 0, 0, 1])


def test_tables_beside_a_picture(tmp_path, read):
    files.write_csv(tmp_path / "train.csv", GREYS[:12], [0, 1] * 6)
    files.write_csv(tmp_path / "test.csv", GREYS[12:18], [0, 1] * 3)
    Image.fromarray(GREYS[0]).save(tmp_path / "preview.png")
    assert read(tmp_path) == {"train": {"0": 6, "1": 6}, "test": {"0": 3, "1": 3}}


def test_labels_that_look_like_numbers(tmp_path, read):
    names = ["1_1", "11", "30e1", "300", "na"]
    files.write_csv(tmp_path / "cells.csv", GREYS[:25], names * 5)
    assert read(tmp_path) == {"all": dict.fromkeys(names, 5)}


def test_rare_label_last(tmp_path, read):
    table = np.column_stack([GREYS.reshape(100, -1), np.arange(100) >= 95])
    np.savetxt(tmp_path / "rows.csv", table, "%d", ",")
    assert read(tmp_path) == {"all": {"0": 95, "1": 5}}
    np.testing.assert_allclose(pixels_of(tmp_path)[..., 0], GREYS / 255, atol=1e-6)


def test_labels_beside_arrays(tmp_path, read):
    np.save(tmp_path / "images_20x20.npy", GREYS[:12])
    np.save(tmp_path / "labels_20x20.npy", [0, 1] * 6)
    assert read(tmp_path) == {"all": {"0": 6, "1": 6}}


def test_withheld_test_labels(tmp_path, read):
    training = {"x_train": GREYS[:12], "y_train": [0, 1] * 6}
    np.savez(tmp_path / "contest.npz", **training, x_test=GREYS[12:18], y_test=np.full(6, -1))
    assert read(tmp_path) == {"train": {"0": 6, "1": 6}, "test": {"": 6}}
    assert "10 training and 2 held-out" in data.load(str(tmp_path)).description


@pytest.mark.parametrize(
    ("stored", "white"),
    [
        pytest.param(np.uint16(SHADES * 4095), 4095, id="twelve-bit camera"),
        pytest.param(np.float32([*SHADES[:5], 1.02 * SHADES[5]]), 1, id="float scans"),
        pytest.param(np.int32(GREYS[:6]), 255, id="wide integers"),
    ],
)
def test_deep_files(tmp_path, stored, white):
    files.write_image_folder(tmp_path, stored, suffix=".tif")
    expected = np.minimum(stored / white, 1)
    np.testing.assert_allclose(pixels_of(tmp_path)[..., 0], expected, atol=1e-6)


def test_badges_on_transparency(tmp_path):
    icons = [Image.new("RGBA", (24, 24)) for _ in range(6)]
    for sides, icon in enumerate(icons, 3):
        ImageDraw.Draw(icon).regular_polygon((12, 12, 9), sides, fill="black")
        icon.putpixel((0, 0), (255, 215, 0, 255))
    icons = np.stack(icons)
    images = pixels_of(files.write_image_folder(tmp_path, icons))
    np.testing.assert_array_equal(images[:, 1:, :, 0], 1 - icons[:, 1:, :, 3] / 255)


def test_two_cut_off_files(tmp_path):
    files.write_image_folder(tmp_path, GREYS[:8], suffix=".jpg")
    for path in (tmp_path / "0002.jpg", tmp_path / "0005.jpg"):
        path.write_bytes(path.read_bytes()[:-90])
    with pytest.raises(data.DataError, match=r"0002\.jpg.*0005\.jpg.*--skip_damaged"):
        pixels_of(tmp_path)
    assert len(pixels_of(tmp_path, skip_damaged=True)) == 6
