"""`predict`, from labels as users give them to the table that they open."""

import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import capsules
from experiments.naming import advice
from tests import sample_files as write
from tests.running import command, refusal
from tools.photograph_digits import photograph

IMAGES, LABELS = write.digits(120, classes=3)
CLASSES = np.array(["zéro", "=one", "two, too"])
NAMES = [f"{index:04}.png" for index in range(120)]
PHOTOS = ("--pretrained", "--dataset=photos")


@pytest.fixture(autouse=True)
def photos(_in_an_empty_folder):
    write.write_image_folder(Path("photos"), IMAGES[:90])
    write.write_image_folder(Path("tomorrow"), IMAGES[90:], ["monday", "tuesday"] * 15)


def label(rows, path="labels.csv"):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("file", "class"), *rows])
    return f"--labels={path}"


def first(count, labels=LABELS):
    return list(zip(NAMES[:count], CLASSES[labels], strict=False))


def table(path="predictions.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return {row["file"]: row for row in csv.DictReader(file)}


def test_a_few_labels_name_the_rest_and_the_report_is_true(capsys):
    labels = LABELS.copy()
    labels[4] = 2
    command("predict", *PHOTOS, label(first(30, labels)))
    rows, out = table(), capsys.readouterr().out
    assert list(rows) == NAMES[:90] and Path("predictions.csv").read_bytes()[:3] == b"\xef\xbb\xbf"
    written = np.array(["zéro", "'=one", "two, too"])
    assert [row["class"] for row in rows.values()] == list(written[labels[:90]])
    assert [row["named_by"] for row in rows.values()] == ["label"] * 30 + ["model"] * 60
    assert "on 30 labels, each left out in turn: 96.67%" in out
    wrong, wanted = re.search(r"look wrong:\n(.*)labelling next:\n(.*)", out, re.S).groups()
    assert re.findall(r"\d+\.png", wrong) == ["0004.png"]
    assert rows["0004.png"]["runner_up"] == "'=one" and float(rows["0004.png"]["confidence"]) < 0.2
    wanted = re.findall(r"\d+\.png", wanted)
    assert len(set(wanted) & set(NAMES[30:])) == 10
    confidence = {name: float(rows[name]["confidence"]) for name in NAMES[30:90]}
    assert np.mean([confidence[name] for name in wanted]) < np.mean(list(confidence.values()))

    # Checked rows can be given back, and the packaged model still reads digits.
    again = (*PHOTOS, "--output=again.csv")
    assert "own guesses" in refusal("predict", *again, "--labels=predictions.csv")
    command("predict", *again, label((name, row["class"]) for name, row in rows.items()))
    assert [row["class"] for row in table("again.csv").values()] == list(written[labels[:90]])
    command("predict", *PHOTOS, "--output=digits.csv")
    assert [int(row["class"]) for row in table("digits.csv").values()] == list(LABELS[:90])


def test_tomorrows_images_need_only_their_folder(run, capsys):
    command("predict", "--dataset=photos", label(first(30)))
    shutil.rmtree("photos")
    Path("labels.csv").unlink()
    saved = (run / "classifier.npz").read_bytes()
    command("predict", "--dataset=tomorrow", "--output=later.csv")
    assert "no class of the classifier: monday, tuesday" in capsys.readouterr().err
    assert (run / "classifier.npz").read_bytes() == saved

    command("encode", "--dataset=tomorrow")
    codes, classifier = np.load("codes.npz"), capsules.CodeClassifier.load(run / "classifier.npz")
    expected = np.sort(classifier.probabilities(codes["latent"]), axis=1)
    rows = table("later.csv")
    assert list(rows) == list(codes["filenames"])
    for column, values in (
        ("confidence", expected[:, 2]),
        ("runner_up_confidence", expected[:, 1]),
    ):
        np.testing.assert_allclose([float(row[column]) for row in rows.values()], values, atol=1e-4)
    assert "try --step=60" in refusal(
        "predict", "--dataset=tomorrow", "--step=30", "--output=a.csv"
    )
    (run / "classifier.npz").write_bytes(saved[:500])
    assert "Give --labels" in refusal("predict", "--dataset=tomorrow", "--output=a.csv")


def test_class_folders_are_labels_and_are_read_again_as_they_grow(run, capsys):
    write.write_image_folder(Path("sorted"), IMAGES[:12], LABELS[:12])
    Image.fromarray(IMAGES[12]).save("sorted/loose.png")
    command("predict", "--dataset=sorted")
    assert table()["loose.png"]["named_by"] == "model"
    Path("sorted/loose.png").rename("sorted/0/loose.png")
    command("predict", "--dataset=sorted")
    assert "to 13 labels of 3 classes" in capsys.readouterr().out
    assert [path.name for path in run.glob("classifier*")] == ["classifier.npz"]

    # The images whose labels it has seen are never scored.
    write.write_image_folder(Path("more"), IMAGES[:40], LABELS[:40])
    command("predict", "--dataset=more", "--output=more.csv")
    rows = [row for name, row in table("more.csv").items() if int(name[2:6]) > 12]
    accuracy = np.mean([row["class"] == row["file"][0] for row in rows])
    assert f"27 labelled images that it has not seen: {accuracy:.2%}" in capsys.readouterr().out


def test_other_classes_keep_the_earlier_classifier(run):
    command("predict", "--dataset=photos", label(first(9)))
    earlier = (run / "classifier.npz").read_bytes()
    command("predict", "--dataset=photos", label(zip(NAMES, "ababab", strict=False)))
    assert (run / "classifier-1.npz").read_bytes() == earlier
    command("predict", "--dataset=photos", f"--classifier={run}/classifier-1.npz", "--output=a.csv")
    assert {row["class"] for row in table("a.csv").values()} == {"zéro", "'=one", "two, too"}


def test_a_given_table_is_the_whole_truth_and_a_split_only_chooses_rows(run, capsys):
    for split, part in (("train", slice(12)), ("test", slice(12, 24))):
        write.write_image_folder(Path("set", split), IMAGES[part], LABELS[part])
    rows = [(f"train/{n % 3}/{NAMES[n]}", str(n % 2)) for n in range(6)]
    command("predict", "--dataset=set", label(rows), "--split=test")
    assert "to 6 labels of 2 classes" in capsys.readouterr().out
    assert [name[:5] for name in table()] == ["test/"] * 12
    rows += [("test/0/0000.png", "rare"), ("test/0/0003.png", "rare")]
    command("predict", "--dataset=set", label(rows), "--split=test")
    assert "to 8 labels of 3 classes" in capsys.readouterr().out


def test_a_whole_path_means_that_file_and_no_namesake(run, capsys):
    write.write_image_folder(Path("photos/more"), IMAGES[90:])
    Path("photos/0020.png").unlink()
    Path("photos/0021.png").rename("photos/21.jpg")
    gone = [("0020.png", "a"), ("0021.png", "b")]
    command("predict", "--dataset=photos", label([*first(6), ("more/0000.png", "a"), *gone]))
    assert "not in the set: 0020.png, 0021.png" in capsys.readouterr().err
    labelled = [name for name, row in table().items() if row["named_by"] == "label"]
    assert labelled == [*NAMES[:6], "more/0000.png"]


def test_images_in_an_array_go_by_their_places(capsys):
    np.savez("arrays.npz", x_train=IMAGES[:20], x_test=IMAGES[20:30])
    rows = [(f"train#{n}", "abc"[n % 3]) for n in (*range(12), 99)]
    command("predict", "--pretrained", "--dataset=arrays.npz", label(rows))
    assert "not in the set: train#99" in capsys.readouterr().err
    assert [table()[f"test#{n}"]["class"] for n in range(10)] == list("cabcabcabc")


def test_names_that_look_like_formulas_stay_text_and_come_back(run):
    for index, name in enumerate(["=1+1.png", "-5.png", "@a.png"]):
        Path("photos", NAMES[index]).rename(Path("photos", name))
    command("predict", "--dataset=photos", label([("=1+1.png", "+"), ("'-5.png", "'-x")]))
    rows = table()
    assert [rows[name]["class"] for name in ("'=1+1.png", "'-5.png")] == ["'+", "'-x"]
    assert rows["'-5.png"]["confidence"] == "" and rows["'@a.png"]["named_by"] == "model"


def test_faults_in_the_labels_are_named(run, capsys):
    flag = "--dataset=photos"
    assert "no labels" in refusal("predict", flag)
    assert "0003.png" in refusal("predict", flag, label([*first(6), ("0003.png", "other")]))
    assert "is a" in refusal("predict", flag, label([("0000.png", "a"), ("0001.png", "a")]))
    assert "No column" in refusal("predict", flag, label([("gone.png", "a"), ("lost.png", "b")]))
    assert "labels.csv exists" in refusal("predict", flag, label(first(6)), "--output=labels.csv")
    assert not Path("predictions.csv").exists() and not (run / "classifier.npz").exists()
    command("predict", flag, label([*first(6), ("gone.png", "zéro"), first(1)[0]]))
    assert "not in the set: gone.png" in capsys.readouterr().err


def test_the_packaged_model_reads_photographs_as_it_does_in_python():
    Path("pages").mkdir()
    for index, digit in enumerate([*IMAGES[:6, ..., None] / 255, None]):
        Path("pages", f"{index}.jpg").write_bytes(photograph(digit, np.random.default_rng(index)))
    command("predict", "--pretrained", "--dataset=pages")
    rows = list(table().values())
    assert [row["class"] for row in rows[:6]] == list("012012") and not Path("runs").exists()
    _, confidences = capsules.load_pretrained().classify(sorted(Path("pages").iterdir()))
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], confidences, atol=1e-3)
    assert confidences[6] < 0.2


def test_the_files_worth_labelling_are_close_calls_of_different_kinds():
    generator = np.random.default_rng(0)
    kinds = np.repeat(np.arange(4), [9, 3, 3, 50])
    codes = np.eye(4)[kinds] + generator.normal(0, 0.01, (65, 4))
    first_class = np.array([0.5, 0.55, 0.6, 0.99])[kinds]
    chosen = advice.worth_labelling(codes, np.stack([first_class, 1 - first_class], axis=1), 3)
    assert list(kinds[chosen]) == [0, 1, 2]
