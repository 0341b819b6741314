"""Labels in tables and in arrays, and labels that stand for none."""

import numpy as np
import pytest

import data
from tests import sample_files as files
from tests.sample_files import write_tree

KINDS = ["chêne", "frêne", "frêne", "chêne", "frêne", "chêne"]
IMAGES = files.noise(6, 8, 8)


def table(header, row):
    rows = [row.format(n=n, kind=kind, code=int(kind == "frêne")) for n, kind in enumerate(KINDS)]
    return "\n".join([header] * bool(header) + rows[::-1]) + "\n"


CLEAN = table("filename,label", "{n:04}.png,{kind}")
TABLES = {
    "clean": CLEAN,
    "no header": table("", "{n:04}.png,{kind}"),
    "with the folder": table("path,class", "photos/{n:04}.png,{kind}"),
    "paths from Windows": table("path,class", r"C:\My set\photos\{n:04}.PNG,{kind}"),
    "paths from before a move": table("path,class", "/old/place/{n:04}.png,{kind}"),
    "no extension": table("id,label", "{n:04},{kind}"),
    "zeros dropped by a spreadsheet": table("id,label", "{n},{kind}"),
    "label first, under other headings": table("Baumart;Datei", "{kind};{n:04}.png"),
    "pandas": table(",file,width,species", "{n},{n:04}.png,{n}0,{kind}"),
    "a class's number and its name": table("file,code,tree", "{n:04}.png,{code},{kind}"),
    "one-hot": table("image,frêne,chêne", "{n:04},{code},x")
    .replace("0,x", "0,1")
    .replace("x", "0"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "padded and quoted": table('"file", "label"', '"{n:04}.png", "{kind} "'),
    "titles and empty rows": "Trees, March 2025\n,\nBy hand\n\n" + CLEAN.replace("\n", "\r\n,\r\n"),
    "a repeated row and a total": CLEAN + "0000.png,chêne\nTotal,6\n",
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
}


def labelled_by(root, content, name="labels.csv"):
    files.write_image_folder(root / "photos", IMAGES)
    (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def labels_of(path, **choices):
    source = data.load(str(path), **choices)
    return np.array([*source.class_names, ""])[source.splits["all"].labels].tolist()


@pytest.mark.parametrize("form", TABLES)
def test_every_form_of_table_gives_the_same_labels(tmp_path, form):
    assert labels_of(labelled_by(tmp_path, TABLES[form])) == KINDS


def test_a_long_table_of_which_only_the_end_is_about_these_images(tmp_path):
    header, *rows = table("id,label", "{n},{kind}").splitlines()
    labelled_by(tmp_path, "\n".join([header, *(f"{n},if" for n in range(900, 1900)), *rows]))
    assert labels_of(tmp_path) == KINDS


def test_a_table_may_cover_a_part_and_name_files_that_are_gone(tmp_path):
    labelled_by(tmp_path, "file,label\ngone.png,a\n0001.png,a\n0002.png,\n0004.png,b\n")
    assert labels_of(tmp_path) == ["", "a", "", "", "b", ""]
    assert "not in the set: gone.png" in " ".join(data.load(str(tmp_path)).notes)


@pytest.mark.parametrize(
    ("content", "cause", "said"),
    [
        (
            table("file,site,tree", "{n:04}.png,s{n},{kind}").replace("s1", "s0"),
            "several columns.*site, tree.*--label_column",
            {"label_column": "tree"},
        ),
        (
            "a,b,label\n" + "".join(f"{5 - n},{n},{kind}\n" for n, kind in enumerate(KINDS)),
            "Columns 1 and 2.*--file_column",
            {"file_column": "b"},
        ),
        (CLEAN + "0001.png,if\n", "line 8, labels photos/0001.png as if.*as frêne", None),
        (CLEAN + "0001.png,if,when\n", "line 8, has 3 values", None),
    ],
)
def test_an_unclear_table_is_refused_until_it_is_explained(tmp_path, content, cause, said):
    for name in ("first", "later"):
        labelled_by(tmp_path / name, content)
    with pytest.raises(data.DataError, match=cause):
        data.load(str(tmp_path / "first"))
    assert data.load(str(tmp_path / "first"), labels="none").class_names is None
    if said:
        reading = data.load(str(tmp_path / "first"), **said).reading
        assert labels_of(tmp_path / "later", like=reading) == KINDS


def test_a_table_elsewhere_labels_only_the_set_that_it_was_given_for(tmp_path):
    labelled_by(tmp_path, CLEAN)
    files.write_image_folder(tmp_path / "others", files.noise(6, 8, 8, seed=1))
    reading = data.load(str(tmp_path / "photos"), labels=tmp_path / "labels.csv").reading
    assert labels_of(tmp_path / "photos", like=reading) == KINDS
    assert data.load(str(tmp_path / "others"), like=reading).class_names is None
    with pytest.raises(data.DataError, match="names any image"):
        data.load(
            str(tmp_path / "photos" / "0001.png"),
            labels=labelled_by(tmp_path, "a,b") / "labels.csv",
        )


def test_folders_and_a_table_that_disagree(tmp_path, read):
    write_tree(tmp_path, "2024", "2025", count=2)
    rows = "".join(f"{year}/000{n}.png,{'ab'[n]}\n" for year in (2024, 2025) for n in (0, 1))
    (tmp_path / "trees.csv").write_text(rows)
    with pytest.raises(data.DataError, match=r"--labels=folders or --labels=trees\.csv"):
        read(tmp_path)
    assert read(tmp_path, labels="folders") == {"all": {"2024": 2, "2025": 2}}
    assert read(tmp_path, labels="trees.csv") == {"all": {"a": 2, "b": 2}}
    (tmp_path / "trees.csv").write_text("0000.png,a\n0001.png,b\n")
    with pytest.raises(data.DataError, match=r"line 1, could mean 2024/0000.png, 2025/0000.png"):
        read(tmp_path, labels="trees.csv")


def test_a_contests_folder(tmp_path, read):
    write_tree(tmp_path, "train_images", "test_images")
    (tmp_path / "train.csv").write_text("id,target\n0000,0\n0001,1\n0002,1\n0003,1\n")
    (tmp_path / "sample_submission.csv").write_text("id,target\n0000,0\n0001,0\n0002,0\n0003,0\n")
    assert read(tmp_path) == {"train": {"0": 1, "1": 3}, "test": {"": 4}}


def test_tables_may_give_the_splits(tmp_path, read):
    expected = {"train": {"chêne": 2, "frêne": 2}, "test": {"chêne": 1, "frêne": 1}}
    header, *rows = CLEAN.splitlines()
    marked = [f"{row},{'test' if n < 2 else 'train'}" for n, row in enumerate(rows)]
    assert read(labelled_by(tmp_path / "a", "\n".join([f"{header},set", *marked]))) == expected
    labelled_by(tmp_path / "b", "\n".join([header, *rows[2:]]), "train.csv")
    assert read(labelled_by(tmp_path / "b", "\n".join([header, *rows[:2]]), "test.csv")) == expected


@pytest.mark.parametrize(
    "names", [("images_8x8", "labels_8x8"), ("Xtrain", "Ytrain"), ("cells", "cells_labels")]
)
def test_labels_beside_an_array(tmp_path, names):
    for name, array in zip(names, (IMAGES, KINDS), strict=True):
        np.save(tmp_path / name, array)
    assert labels_of(tmp_path) == labels_of(tmp_path / f"{names[0]}.npy") == KINDS
    (tmp_path / f"{names[1]}.npy").unlink()
    (tmp_path / f"{names[1]}.csv").write_text(table("id;label", "{n};{kind}"), "utf-8")
    assert labels_of(tmp_path) == KINDS
    (tmp_path / f"{names[1]}.csv").write_text(table("id;label", "{n};"))
    assert data.load(str(tmp_path)).class_names is None
    (tmp_path / f"{names[1]}.csv").write_text(table("id", "{n}"))
    with pytest.raises(data.DataError, match="which column"):
        data.load(str(tmp_path))


def test_arrays_of_any_name_are_told_by_their_shapes(tmp_path):
    np.savez(path := tmp_path / "a.npz", KINDS, IMAGES, np.arange(6))
    assert labels_of(path) == KINDS
    np.savez(path, scans=IMAGES, tree=KINDS, site=[1, 1, 1, 2, 2, 2])
    with pytest.raises(data.DataError, match=r"tree, site.*--label_column"):
        labels_of(path)
    assert labels_of(path, label_column="tree") == KINDS


def contest(path, train, test):
    arrays = {"x_train": IMAGES, "y_train": train, "x_test": IMAGES[::-1], "y_test": test}
    np.savez(path / "a.npz", **arrays)
    return path / "a.npz"


@pytest.mark.parametrize("mark", [-1, 255, np.nan, "?", ""])
def test_withheld_test_labels_are_none(tmp_path, mark):
    source = data.load(str(contest(tmp_path, [0, 1] * 3, [mark] * 6)))
    assert source.class_names == ("0", "1") and source.splits["test"].labels is None
    assert "held-out" in source.description


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ([0, 1], ["0", "1"]),
        (["00", "01"], [0.0, 1.0]),
        ([False, True], [0, 1]),
        (["a", "b"], ["A", "B"]),
    ],
)
def test_splits_that_differ_only_in_case_or_type_share_their_classes(tmp_path, train, test):
    source = data.load(str(contest(tmp_path, train * 3, test[::-1] * 3)))
    assert source.class_names == tuple(map(str, train))
    assert source.test.labels.tolist() == [1, 0] * 3


@pytest.mark.parametrize(
    ("train", "test", "cause"),
    [
        (["ab", "AB"], ["Ab", "ab"], "could be the class"),
        ([0, 1], ["ash", "fir"], "Spell both in one way"),
        ([0, 1], [0, 0], "--unlabelled=test"),
        ([-1, 0], [0, 1], "--unlabelled=-1"),
    ],
)
def test_labels_that_could_mean_two_things_are_refused(tmp_path, train, test, cause):
    with pytest.raises(data.DataError, match=cause):
        data.load(str(contest(tmp_path, train * 3, test * 3)))


@pytest.mark.parametrize(
    ("labels", "said", "expected"),
    [
        ([-1, 1, 1], None, {"-1": 2, "1": 4}),
        ([-1, 2, 0], None, {"": 2, "2": 2, "0": 2}),
        ([-1, 0, 1], "", {"-1": 2, "0": 2, "1": 2}),
        ([-1, 0, 1], [-1], {"": 2, "0": 2, "1": 2}),
        (["a", "A", "unknown"], None, {"a": 2, "A": 2, "unknown": 2}),
        (["a", "A", "unknown"], "unknown", {"a": 2, "A": 2, "": 2}),
    ],
)
def test_labels_that_stand_for_none(tmp_path, read, labels, said, expected):
    path = files.write_npz(tmp_path / "a.npz", IMAGES, labels * 2)
    assert read(path, unlabelled=said) == {"all": expected}


def test_a_row_whose_file_has_gone_does_not_label_its_namesake_in_another_split(tmp_path, read):
    write_tree(tmp_path, "train", "test")
    (tmp_path / "train" / "0002.png").unlink()
    (tmp_path / "train.csv").write_text("id,label\n0,a\n1,b\n2,a\n3,b\n")
    assert read(tmp_path) == {"train": {"a": 1, "b": 2}, "test": {"": 4}}


def test_a_table_labels_the_split_that_has_no_class_folders(tmp_path, read):
    write_tree(tmp_path, "train/a", "train/b", "test", count=2)
    (tmp_path / "test_labels.csv").write_text("0000.png,b\n0001.png,a\n")
    assert read(tmp_path) == {"train": {"a": 2, "b": 2}, "test": {"a": 1, "b": 1}}


@pytest.mark.parametrize(
    ("head", "names", "splits"),
    [
        ("is_valid", ("False", "True"), None),
        ("Usage", ("Training", "PublicTest"), None),
        ("split", ("0", "1"), "train=0,test=1"),
    ],
)
def test_a_column_of_splits_by_other_names(tmp_path, read, head, names, splits):
    rows = "".join(f"{n:04}.png,{'ab'[n % 2]},{names[n > 3]}\n" for n in range(6))
    labelled_by(tmp_path, f"file,label,{head}\n{rows}")
    expected = {"train": {"a": 2, "b": 2}, "test": {"a": 1, "b": 1}}
    assert read(tmp_path, splits=splits) == expected
    assert read(tmp_path, like=data.load(str(tmp_path), splits=splits).reading) == expected
    if splits:
        with pytest.raises(data.DataError, match="--splits=train"):
            read(tmp_path)


def test_a_column_that_may_be_no_labels_is_asked_about_unless_there_are_class_folders(
    tmp_path, read
):
    labelled_by(tmp_path / "flat", table("file,photographer", "{n:04}.png,{kind}"), "credits.csv")
    with pytest.raises(data.DataError, match="--label_column=photographer"):
        read(tmp_path / "flat")
    write_tree(tmp_path / "sorted", "a", "b", count=2)
    (tmp_path / "sorted/credits.csv").write_text(
        "file,by\na/0000,x\na/0001,y\nb/0000,x\nb/0001,y\n"
    )
    assert read(tmp_path / "sorted") == {"all": {"a": 2, "b": 2}}


@pytest.mark.parametrize(
    "content",
    ["species\na\n\nb\na\nb\na\n", ",0\n0,a\n1,\n2,b\n3,a\n4,b\n5,a\n", "a\n\nb\na\nb\na\n"],
)
def test_each_array_has_its_own_list_of_labels(tmp_path, read, content):
    for role in ("train", "test"):
        np.save(tmp_path / f"{role}_images.npy", IMAGES)
        (tmp_path / f"{role}_labels.csv").write_text(content)
    assert read(tmp_path) == {role: {"a": 3, "": 1, "b": 2} for role in ("train", "test")}


def test_a_later_table_with_its_labels_at_the_other_end_is_refused(tmp_path):
    flat, labels = IMAGES.reshape(6, -1), [0, 1] * 3
    for name, columns in (("a.csv", [labels, flat]), ("b.csv", [flat, labels])):
        np.savetxt(tmp_path / name, np.column_stack(columns), "%d", ",")
    like = data.load(str(tmp_path / "a.csv"), label_column=1).reading
    with pytest.raises(data.DataError, match="--label_column=last"):
        data.load(str(tmp_path / "b.csv"), like=like)
