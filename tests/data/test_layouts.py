"""Which folders are splits, which are classes, and which files are the data."""

import shutil

import numpy as np
import pytest

import data
from tests import sample_files as files
from tests.sample_files import write_tree

TREES = {"ash": 4, "fir": 4}


def under(*splits, classes=("ash", "fir")):
    return [f"{split}/{name}" for split in splits for name in classes]


LAYOUTS = {
    "train and dev": (under("train", "dev"), {"train": TREES, "test": TREES}),
    "one split is named": (under("train", "épreuve"), {"train": TREES, "test": TREES}),
    "the other is named": (under("apprentissage", "test"), {"train": TREES, "test": TREES}),
    "neither is named, and one is larger": (
        [("site_b/ash", 9), ("site_b/fir", 9), *under("site_a")],
        {"train": {"ash": 9, "fir": 9}, "test": TREES},
    ),
    "a split lacks a class": ([*under("train"), "exam/fir"], {"train": TREES, "test": {"fir": 4}}),
    "three splits": (
        under("Train", "Valid", "Eval"),
        {"train": TREES, "test": TREES, "val": TREES},
    ),
    "classes in another case": (
        [*under("train"), "test/ASH", "test/Fir"],
        {"train": TREES, "test": TREES},
    ),
    "doubled": (
        [*under("x_train/x_train", "x_test/x_test"), "x_pred/x_pred"],
        {"train": TREES, "test": TREES, "unlabelled": {"": 4}},
    ),
    "wrapped twice": (
        under("v2/set/train/images", "v2/set/test/images"),
        {"train": TREES, "test": TREES},
    ),
    "splits within classes": (
        under("ash", "fir", classes=("train", "test")),
        {"train": TREES, "test": TREES},
    ),
    "flat splits": (["train", "test", ("plots", 1)], {"train": {"": 4}, "test": {"": 4}}),
    "a flat test split": ([*under("train"), "test1"], {"train": TREES, "test": {"": 4}}),
    "train beside unlabelled": (
        [*under("train"), "Unlabeled"],
        {"all": TREES | {"": 4}},
    ),
    "classes named like splits": (
        ["lorry", "tram", "train", "test_track"],
        {"all": {"lorry": 4, "tram": 4, "train": 4, "test_track": 4}},
    ),
    "valid and invalid": (["valid", "invalid"], {"all": {"valid": 4, "invalid": 4}}),
    "classes that each have a folder of images": (["ash/images", "fir/images"], {"all": TREES}),
    "partly labelled": (["ash", "fir", "_not labelled"], {"all": TREES | {"": 4}}),
    "a wrapper beside a banner": ([*under("Trees"), (".", 1)], {"all": TREES | {"": 1}}),
    "labelled beside unlabelled": ([*under("labeled"), "unlabeled"], {"all": TREES | {"": 4}}),
    "classes with images and masks": (
        [("ash/images", 8), ("ash/masks", 8), "fir/images", "fir/masks"],
        {"all": {"ash": 16, "fir": 8}},
    ),
    "one folder of images beside a picture": (["images", (".", 1)], {"all": {"": 5}}),
    "loose images beside folders": ([".", "ash", "fir"], {"all": TREES | {"": 4}}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(tmp_path, read, name):
    folders, expected = LAYOUTS[name]
    assert read(write_tree(tmp_path, *folders)) == expected
    assert read(tmp_path, like=data.load(str(tmp_path)).reading) == expected


@pytest.mark.parametrize(
    ("folders", "splits", "expected"),
    [
        (under("a", "b"), "train=b,test=a", {"train": TREES, "test": TREES}),
        (under("a", "b"), "none", {"all": {"a": 8, "b": 8}}),
        (
            under("d1", "d2", "d3"),
            "train=d*,test=d3",
            {"train": {"ash": 8, "fir": 8}, "test": TREES},
        ),
        (under("d1", "d2", "d3"), {"train": "*"}, {"all": {"ash": 12, "fir": 12}}),
        (under("val", "test"), "val,test", {"train": TREES, "test": TREES}),
        (["bus", "train", "test"], "none", {"all": {"bus": 4, "train": 4, "test": 4}}),
        (["ash", "fir", *under("copy")], "none", {"all": TREES | {"copy": 8}}),
        (["toy_train", "test_tube"], "none", {"all": {"toy_train": 4, "test_tube": 4}}),
    ],
)
def test_two_plausible_layouts_are_refused_until_one_is_named(
    tmp_path, read, folders, splits, expected
):
    for name in ("first", "later"):
        write_tree(tmp_path / name, *folders)
    with pytest.raises(data.DataError, match="--splits=none"):
        read(tmp_path / "first")
    assert read(tmp_path / "first", splits=splits) == expected
    reading = data.load(str(tmp_path / "first"), splits=splits).reading
    assert read(tmp_path / "later", like=reading) == expected


def test_an_image_with_no_label_is_trained_on_and_encoded_and_never_scored(tmp_path):
    write_tree(tmp_path, "ash", "fir", "unsorted", ".", count=10)
    source = data.load(str(tmp_path), unsupervised=True)
    labelled = {name for name in source.splits["all"].names if name[:3] in ("ash", "fir")}
    assert len(source.splits["all"]) == 40 and len(source.test) == 4
    assert set(source.train.names) | set(source.test.names) == labelled
    assert set(source.trained_on.names) == set(source.splits["all"].names) - set(source.test.names)
    assert data.load(str(tmp_path)).trained_on.names == source.train.names


def test_class_indices_are_the_runs(tmp_path):
    like = data.load(str(write_tree(tmp_path / "run", "ash", "fir", "train", "yew"))).reading
    for number, (folders, labels, classes) in enumerate(
        [
            (["Yew", "fir"], [3, 1], like.classes),
            (["yew"], [3], like.classes),
            (["alder", "yew"], [4, 3], (*like.classes, "alder")),
            (["cat", "dog"], [0, 1], ("cat", "dog")),
        ]
    ):
        later = data.load(str(write_tree(tmp_path / str(number), *folders, count=1)), like=like)
        assert (later.splits["all"].labels.tolist(), later.class_names) == (labels, classes)


@pytest.mark.parametrize("write", [files.write_csv, files.write_npz])
def test_a_preview_beside_the_data_is_no_data(tmp_path, read, write):
    suffix = write.__name__[-3:]
    write(tmp_path / f"train.{suffix}", *files.digits(8, classes=2))
    write(tmp_path / f"test.{suffix}", *files.digits(4, classes=2))
    write_tree(tmp_path, ".", count=2)
    assert read(tmp_path) == {"train": {"0": 4, "1": 4}, "test": {"0": 2, "1": 2}}
    damaged = tmp_path / f"train.{suffix}"
    damaged.write_bytes(damaged.read_bytes()[:-500])
    with pytest.raises(data.DataError, match=rf"train\.{suffix}"):
        read(tmp_path)


def test_a_preview_never_stands_in_for_data_that_cannot_be_read_where_it_lies(tmp_path):
    root = write_tree(tmp_path / "set", ".", count=1)
    (root / "tables").mkdir()
    files.write_csv(root / "tables" / "digits.csv", *files.digits(8))
    for path, cure in (
        (root, "their own folder"),
        (shutil.make_archive(root, "zip", root), "Unpack"),
    ):
        with pytest.raises(data.DataError, match=f"tables/digits.csv.*{cure}"):
            data.load(str(path))


def test_features_beside_the_pictures_are_no_data(tmp_path, read):
    write_tree(tmp_path, "ash", "fir")
    np.save(tmp_path / "embeddings.npy", np.random.default_rng(0).random((8, 1024)))
    (tmp_path / "boxes.csv").write_text("x,y,w,h\n" + "1,2,3,4\n" * 50)
    assert read(tmp_path) == {"all": TREES}
